"""The record and the runtime's note, as the first release wrote them."""

import json

import pytest

from tests.support import specs
from tests.support.wrapper import handed, recorded, refusal

STORED = specs.DATA / "stored"


@pytest.fixture
def record(wrapper):
    """Its policy had force.env.TZ and ceilings.memory. From here on only the record says so."""
    wrapper.set_spec(specs.pod())
    recorded(wrapper.create())
    wrapper.set_policy("[broken")
    [path] = wrapper.state.glob("containers/*/c1")
    text = (STORED / "record-1").read_text().replace("/bin/echo", str(wrapper.runtime))
    path.write_text(text.replace("/tmp/r/b", str(wrapper.bundle)))
    return path


def execute(wrapper):
    process = json.dumps(specs.captured("containerd-exec-process"))
    return wrapper.as_containerd("exec", "--process", "/dev/stdin", "c1", input=process)


def test_exec_obeys_the_record(wrapper, record):
    assert handed(execute(wrapper), "--process")["env"][-1] == "TZ=UTC"


def test_update_obeys_the_record(wrapper, record):
    result = wrapper.as_containerd("update", "--memory=1g", "c1")
    assert handed(result, "--resources")["memory"]["limit"] == 128 << 20


def test_checkpoint_notes_the_records_settings(wrapper, record):
    recorded(wrapper.as_containerd("checkpoint", "c1"))
    note = json.loads((wrapper.directory / "checkpoint/ociwrap-settings.json").read_text())
    assert note["digests"].keys() >= {"force.env", "device rules", "limits"}


def test_a_record_with_no_outline_counts_as_none(wrapper, record):
    record.write_text(record.read_text().replace('"outline":', '"other":'))
    assert "broken policy" in refusal(execute(wrapper))


def test_the_note_names_the_last_good_runtime(wrapper):
    recorded(wrapper.create())
    wrapper.set_policy("[broken")
    [note] = wrapper.state.glob("policies/*.runtime")
    note.write_bytes((STORED / "runtime-note-1").read_bytes())
    assert wrapper.as_containerd("state", "other").stdout.endswith("state other\n")  # /bin/echo

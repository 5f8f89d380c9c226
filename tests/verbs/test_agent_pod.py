"""The one pod that is never judged, and what marks its namespace."""

import pytest

from tests.support import specs
from tests.support.programs import copy_installation


@pytest.mark.parametrize("kind", ["link", "file", "directory"])
def test_only_a_link_marks_it_since_any_pod_can_have_the_others_made(wrapper, kind):
    prefix = wrapper.directory / "prefix"
    wrapper.program = copy_installation(prefix / "releases/a")
    (mark := prefix / "agents/policy/team-a").parent.mkdir(parents=True)
    make = {"link": lambda: mark.symlink_to(wrapper.runtime), "file": mark.touch}
    make.get(kind, mark.mkdir)()
    spec = specs.with_capability(specs.pod(), "CAP_SYS_ADMIN")
    spec["annotations"] |= {
        f"{specs.CRI}sandbox-name": "ociwrap-a",
        f"{specs.CRI}container-name": "agent",
    }
    wrapper.set_spec(spec)
    del wrapper.env["OCIWRAP_POLICY"]  # as an engine calls it
    wrapper.env["PATH"] = str(wrapper.directory)
    (wrapper.directory / "runc").symlink_to(wrapper.runtime)
    result = wrapper.create()
    assert (result.returncode, "[gates.privileged]" in result.stderr) == (
        (0, False) if kind == "link" else (1, True)
    )

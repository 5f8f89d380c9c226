"""Where a handler goes under containerd 2.3 and later. integration/ has no such program to ask."""

from pathlib import Path

import pytest

from ociwrap.install.changes import Changes
from ociwrap.install.containerd import edits
from ociwrap.install.containerd.files import NEW_SECTION, OLD_SECTION, Files

OLD = '[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.a]\n'
NEW = '[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.b]\n'


@pytest.mark.parametrize(
    ("text", "section"),
    [
        (OLD, OLD_SECTION),
        ("version = 3\n" + OLD, OLD_SECTION),
        ("version = 4\n" + OLD, NEW_SECTION),
        ("version = 2\n" + OLD + NEW, NEW_SECTION),
        ("[grpc]\n", NEW_SECTION),
    ],
)
def test_each_file_is_converted_by_itself(text, section):
    main, imported = Path("config.toml"), Path("other.toml")
    files = Files({main: text, imported: "version = 3\n" + NEW}, newest_version=4)
    assert (files.section_keys(main), files.section_keys(imported)) == (section, NEW_SECTION)


def test_a_config_with_no_version_gets_none_that_would_switch_its_tables_off(tmp_path):
    (main := tmp_path / "config.toml").write_text('[grpc]\naddress = "/run/own.sock"\n')
    changes = Changes()
    edits.add_import(Files({main: main.read_text()}, newest_version=4), "conf.d/*.toml", changes)
    assert changes.text_of(main).split() == [
        "imports",
        "=",
        '["conf.d/*.toml"]',
        *main.read_text().split(),
    ]

"""`install containerd` among imports: what is merged, what lasts, and ociwrap's own drop-in."""

import tomllib

import pytest

from integration.lab.containerd_configs import (
    CONFIGS,
    DIRECTORY,
    DROP_IN,
    IMPORTS,
    NVIDIAS,
    REGISTRY,
    STOCK,
    each_version,
    in_and_out,
)
from integration.lab.node import CONFIG, V2, V3, default, handler
from tests.support.wrapper import refusal


@pytest.mark.parametrize(
    ("node", "has_systemd"), [("1.6", False), ("1.7", False), ("2", True)], indirect=["node"]
)
def test_the_program_decides_how_an_import_is_merged(node, has_systemd):
    node.write(CONFIG, IMPORTS + CONFIGS["stock"])
    node.write(f"{DIRECTORY}/conf.d/registry.toml", REGISTRY)
    assert node.section()["runtimes"]["runc"]["options"]["SystemdCgroup"] == has_systemd
    for report in in_and_out(node):
        assert node.options() == (str(node.program), has_systemd)
        assert (report["files"] == [DROP_IN]) == has_systemd


@each_version
def test_a_relative_glob_is_followed_only_where_containerd_follows_it(node):
    node.write(CONFIG, 'imports = ["conf.d/*.toml"]\n' + CONFIGS["stock"])
    node.write(f"{DIRECTORY}/conf.d/registry.toml", REGISTRY)
    has_systemd = node.section()["runtimes"]["runc"]["options"]["SystemdCgroup"]
    for _ in in_and_out(node):
        assert node.options() == (str(node.program), has_systemd)


@each_version
@pytest.mark.parametrize("imports", [IMPORTS, f'imports = ["{NVIDIAS}", "/none/*.cfg"]\n'])
def test_the_handler_outlasts_nvidias_drop_in(node, imports):
    nvidias = "version = 2\n" + default(V2, "nvidia") + handler(V2) + handler(V2, "nvidia", "true")
    node.write(CONFIG, imports + CONFIGS["stock"])
    node.write(NVIDIAS, nvidias)
    for report in in_and_out(node, "--default"):
        assert node.section()["default_runtime_name"] == "ociwrap"
        is_edited = node.read(NVIDIAS) != nvidias
        assert is_edited == (DROP_IN not in report["files"])
        assert is_edited == any(f"program writes {NVIDIAS}" in note for note in report["notes"])
        text = node.read(NVIDIAS)
        node.write(NVIDIAS, "version = 2\n")  # as good as deleted
        assert node.section()["default_runtime_name"] == "ociwrap"
        assert node.options() == (str(node.program), True)
        node.write(NVIDIAS, text)


def test_the_default_outlasts_an_nvidia_ctk_that_comes_later(node):
    """It adds this import unless it is there, and its file names a default of its own."""
    node.write(CONFIG, STOCK.format(version=3, plugin=V3))
    node.change("install", "--default")
    assert tomllib.loads(node.read(CONFIG))["imports"] == tomllib.loads(IMPORTS)["imports"]
    node.write(NVIDIAS, "version = 3\n" + default(V3, "runc") + handler(V3, "nvidia"))
    assert node.section()["default_runtime_name"] == "ociwrap"
    node.change("uninstall")
    assert "nvidia" in node.section()["runtimes"]


def test_files_that_were_not_imported_stay_out_and_our_import_stays_the_last(node):
    node.write(CONFIG, STOCK.format(version=3, plugin=V3))
    node.write(f"{DIRECTORY}/conf.d/old.toml", "version = 3\n" + handler(V3, "old"))
    node.change("install", "--default")
    assert "old" not in node.section()["runtimes"]
    node.write(CONFIG, node.read(CONFIG).replace('*.toml"]', f'*.toml", "{NVIDIAS}"]'))
    node.write(NVIDIAS, "version = 3\n" + default(V3, "nvidia") + handler(V3, "nvidia"))
    assert "gets the handler nvidia" in node.faults("bypass")
    node.change("install", "--default")
    assert node.section()["default_runtime_name"] == "ociwrap"


def test_what_containerd_would_not_report_is_not_written(node):
    node.write(CONFIG, IMPORTS + CONFIGS["stock"])
    node.write(f"{DIRECTORY}/conf.d/zzz.toml", "version = 2\n" + default(V2, "runc"))
    files = node.files(DIRECTORY)
    message = refusal(node.call("install", "--default"), 2)
    assert 'default_runtime_name as "runc", not as "ociwrap"' in message
    assert node.files(DIRECTORY) == files


def test_a_drop_in_that_is_no_longer_imported_is_in_nobodys_way(node):
    def lose_the_import():
        node.change("install", "--default")
        node.change("install", "--policy=knative")
        node.write(CONFIG, CONFIGS["stock"])

    node.write(CONFIG, CONFIGS["stock"])
    lose_the_import()
    notes = " ".join(node.change("install")["notes"])
    assert "install ociwrap-knative again" in notes and "no longer the default" in notes
    assert sorted(node.section()["runtimes"]) == ["ociwrap", "runc"]
    lose_the_import()
    node.change("uninstall")
    assert not node.lab.path(DROP_IN).exists()


@pytest.mark.parametrize("node", ["1.7", "2"], indirect=True)
def test_uninstall_finds_a_handler_that_an_import_came_after(node):
    node.write(CONFIG, original := f'imports = ["{DIRECTORY}/later*.toml"]\n' + CONFIGS["stock"])
    node.change("install", "--default")
    node.write(f"{DIRECTORY}/later.toml", CONFIGS["stock"])
    node.change("uninstall")
    expected = {CONFIG: original, f"{DIRECTORY}/later.toml": CONFIGS["stock"]}
    assert node.files(DIRECTORY) == {path: text.encode() for path, text in expected.items()}


@each_version
@pytest.mark.parametrize("imported", [None, "registry.toml", "99-nvidia.toml"])
def test_what_the_last_release_installed_is_taken_over_and_removed(node, released, imported):
    node.write(CONFIG, IMPORTS + CONFIGS["stock"] if imported else CONFIGS["stock"])
    if imported:
        text = REGISTRY if imported == "registry.toml" else CONFIGS["stock"]
        node.write(f"{DIRECTORY}/conf.d/{imported}", text)
    files, before = node.files(DIRECTORY), node.section()
    node.change("install", "--default", program=released)
    node.change("install")
    assert node.options() == (
        str(node.program),
        before["runtimes"]["runc"]["options"]["SystemdCgroup"],
    )
    assert node.faults("engine", "cgroup-driver").count("containerd") == 0
    node.change("uninstall")
    assert node.section() == before
    assert (
        node.files(DIRECTORY).keys() >= files.keys() and node.read(CONFIG).encode() == files[CONFIG]
    )

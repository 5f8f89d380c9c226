"""Editing Docker's and podman's config, and `install`'s flags. integration/ asks the engines."""

import json

import pytest

from ociwrap.base.errors import Failure
from ociwrap.install import docker, podman, program
from ociwrap.install.changes import Changes
from ociwrap.install.handlers import Wanted
from ociwrap.policy.loader import load_policy
from tests.support.programs import OCIWRAP


def change(module, path, verb="install", name=None):
    config, changes = module.Config(path), Changes()
    if verb == "install":
        policy = load_policy("nvidia").compile()
        policy["settings"]["runtime"] = "/bin/true"
        config.install(Wanted(name or "ociwrap", OCIWRAP, policy, as_default=True), changes)
    else:
        config.uninstall(name, changes)
    changes.carry_out()
    return changes


@pytest.fixture(autouse=True)
def without_this_machines_podman(monkeypatch):
    monkeypatch.setattr(podman, "find_program", lambda name: None)


def contents(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("module", "text"),
    [
        (docker, '{"default-runtime":"a", "runtimes": {"a": {"path": "a"}}, "debug": true}'),
        (docker, ""),
        (podman, '# mine\n[engine]\nruntime = "crun"  # fast\n[network]\na = 1\n'),
    ],
)
def test_docker_and_podman_in_and_out(tmp_path, module, text):
    path = tmp_path / "config"
    path.write_text(text)
    change(module, path)
    config = module.Config(path)
    assert (config.own_handlers, config.default_handler) == ({"ociwrap": str(OCIWRAP)}, "ociwrap")
    assert not change(module, path)
    change(module, path, "uninstall")
    assert contents(tmp_path) == {"config": text.encode()}


def test_podmans_own_drop_in_goes_whole(tmp_path):
    change(podman, tmp_path / "d" / "50-ociwrap.conf")
    change(podman, tmp_path / "d" / "50-ociwrap.conf", "uninstall")
    assert contents(tmp_path) == {}


def test_a_drop_in_that_is_a_link_leaves_no_dangling_one(tmp_path):
    change(podman, target := tmp_path / "kept.conf")
    (link := tmp_path / "50-ociwrap.conf").symlink_to(target)
    change(podman, link, "uninstall")
    assert (link.is_symlink(), target.exists()) == (False, True)


def test_a_dry_run_shows_the_change_and_makes_none(wrapper):
    flags = "--config", "d.json", "--bin-dir", wrapper.directory / "bin", "--dry-run"
    result = wrapper("install", "docker", *flags, env={})
    assert (
        f'+      "path": "{OCIWRAP}-nvidia"' in result.stdout and "restart docker" in result.stdout
    )
    assert not (wrapper.directory / "d.json").exists()


def test_with_nothing_to_uninstall_no_containerd_is_needed(wrapper):
    result = wrapper("uninstall", "containerd", "--config=c.toml", "--containerd=/bin/false")
    assert (result.returncode, result.stdout) == (0, "Nothing to change.\n")


def test_a_broken_policy_is_not_installed(wrapper):
    wrapper.set_policy("[broken")
    result = wrapper("install", "podman", "--config", "c.conf")
    assert result.returncode == 2 and "broken policy" in result.stderr


@pytest.fixture
def plan_policy(tmp_path, monkeypatch):
    monkeypatch.setattr(program, "CONFIG_DIRECTORY", str(tmp_path / "etc"))
    monkeypatch.setattr(program, "stable_program", lambda: tmp_path / "bin/ociwrap")

    def plan(name):
        path, changes = tmp_path / name, Changes()
        path.parent.mkdir(exist_ok=True)
        path.write_text("")
        program.program_for(str(path), changes)
        return changes

    return plan


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("policy.toml", "the node's own policy"),
        ("Knative.toml", "the built-in knative"),
        ("_.toml", "needs 1 to 55"),
        ("a" * 56, "needs 1 to 55"),
        ("other/team.toml", "another policy of that name"),
    ],
)
def test_a_policy_file_does_not_replace_another_policy(plan_policy, name, cause):
    plan_policy("team.toml").carry_out()
    assert not plan_policy("team.toml")
    with pytest.raises(Failure, match=cause):
        plan_policy(name)


def test_a_file_in_the_config_directory_may_replace_a_built_in(plan_policy):
    assert not plan_policy("etc/knative.toml").texts


@pytest.mark.parametrize("module", [docker, podman])
@pytest.mark.parametrize("removals", [[None], ["ociwrap", "second"]])
def test_a_removed_handler_is_not_restored_as_the_default(tmp_path, module, removals):
    path = tmp_path / "config"
    change(module, path)
    change(module, path, "install", "second")
    for name in removals:
        change(module, path, "uninstall", name)
    assert module.Config(path).default_handler in ("runc", "")


@pytest.mark.parametrize("module", [docker, podman])
def test_where_there_was_no_file_a_second_install_saves_none(tmp_path, module):
    change(module, tmp_path / "config")
    change(module, tmp_path / "config", "install", "second")
    assert list(contents(tmp_path)) == ["config"]


@pytest.mark.parametrize(
    ("module", "key"), [(docker, '"default-runtime": '), (podman, "runtime = ")]
)
def test_a_second_install_saves_only_what_others_have_added(tmp_path, module, key):
    change(module, path := tmp_path / "config")
    path.write_text(path.read_text().replace(f'{key}"ociwrap"', f'{key}"io.containerd.kata.v2"'))
    change(module, path, "install", "second")
    saved = contents(tmp_path)["config.before-ociwrap"]
    assert b"kata" in saved and b"ociwrap" not in saved
    change(module, path, "uninstall")
    assert contents(tmp_path) == {"config": saved}


@pytest.mark.parametrize("verb", ["install", "uninstall"])
def test_the_key_that_an_earlier_release_misspelt_is_taken_out(tmp_path, verb):
    (path := tmp_path / "config").write_text(
        '[engine]\nruntime_supports_nocgroups = ["ociwrap", {append = true}]\n'
        f'[engine.runtimes]\nociwrap = ["{OCIWRAP}"]\n'
    )
    change(podman, path, verb)
    assert not any(b"nocgroups" in text for text in contents(tmp_path).values())


def test_a_default_that_the_operator_removed_is_not_restored(tmp_path):
    path = tmp_path / "daemon.json"
    path.write_text('{"default-runtime": "a", "runtimes": {"a": {"path": "a"}}}')
    change(docker, path)
    table = json.loads(path.read_text())
    del table["runtimes"]["a"]
    path.write_text(json.dumps(table))
    change(docker, path, "uninstall")
    assert json.loads(path.read_text()) == {"runtimes": {}}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("podman --config=typo/c.conf --dry-run", "typo is not a directory"),
        ("files --prefix=opt", "give an absolute path"),
        ("kubernetes --image=i", "the Helm chart is the way to install on a cluster"),
        ("docker --replace", "--replace is not for docker"),
        ("crio --pod-annotations=a/*", "--pod-annotations is not for crio"),
        ("containerd --pod-annotations=*", "stops at a slash"),
        ("containerd --pod-annotations={{.A}}", "give one name"),
        ("containerd --containerd=/no/such", "/no/such is not a program"),
        ("containerd --containerd=/bin/true --config=c.toml --policy=default", "is not containerd"),
    ],
)
def test_flags_that_are_refused(wrapper, arguments, cause):
    result = wrapper("install", *arguments.split())
    assert result.returncode == 2 and cause in result.stderr


def test_a_backup_from_an_earlier_install_is_not_believed(tmp_path):
    path, runtimes = tmp_path / "daemon.json", {name: {"path": name} for name in "ab"}
    for default in "ab":
        path.write_text(json.dumps({"default-runtime": default, "runtimes": runtimes}))
        change(docker, path)
        path.write_text(json.dumps(json.loads(path.read_text()) | {"debug": True}))
        change(docker, path, "uninstall")
        assert json.loads(path.read_text())["default-runtime"] == default


def test_a_change_of_dockers_runtime_is_told_even_if_that_is_not_found(tmp_path):
    (path := tmp_path / "daemon.json").write_text('{"default-runtime": "youki"}')
    assert "uses youki" in change(docker, path).notes[0]


def test_a_default_with_no_runtime_is_refused(wrapper):
    (wrapper.directory / "broken.toml").write_text('runtime = "/no/runc"')
    result = wrapper(
        "install", "docker", "--config=d.json", "--default", "--policy=broken.toml", "--dry-run"
    )
    assert result.returncode == 2 and "would refuse every container" in result.stderr

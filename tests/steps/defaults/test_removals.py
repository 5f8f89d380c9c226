"""Removing variables and mounts, and setting an AppArmor profile."""

import pytest

from tests.support import specs
from tests.support.findings import everything, where


def test_variables_are_removed_with_every_entry_and_no_value_is_shown(judge):
    spec = specs.with_env(specs.pod(), "LD_PRELOAD=secret", "LD_AUDIT", "LD_PRELOAD=", "OLD_A=1")
    decision = judge(spec, 'force.unset-env = ["LD_*", "KUBERNETES_*"]')
    assert decision.spec["process"]["env"] == ["PATH=/bin", "HOSTNAME=plain", "OLD_A=1"]
    [edit] = decision.found.edits
    assert edit.message.startswith("removed KUBERNETES_PORT, ") and "secret" not in edit.message


def test_a_removed_variable_asks_for_no_gpu_and_the_policys_own_stay(judge):
    policy = """
        nvidia.visible-devices-envvar-when-unprivileged = true
        force = { unset-env = "*", env.A = "forced" }
    """
    decision = judge(specs.with_env(specs.asking_for("all"), "A=own"), policy)
    assert everything(decision) == ["force.unset-env", "force.env"]
    assert decision.spec["process"]["env"] == ["A=forced"]


@pytest.mark.parametrize("pattern", ["/run/secrets", "/var/run/secrets/*", "/run/*/kubernetes.io"])
@pytest.mark.parametrize("top", ["/run", "/var/run", "/var//a/../run"])
def test_a_removed_mount_is_not_held_against_the_bundle(judge, pattern, top):
    spec = specs.with_bind(specs.pod(), "/sys", f"{top}/secrets/kubernetes.io/serviceaccount")
    specs.with_bind(spec, "/srv", "/run/secrets-too")
    decision = judge(spec, f'force.remove-mounts = "{pattern}"')
    assert where(decision.found.edits) == [("force.remove-mounts", "mounts[11]")]
    assert decision.found.violations == []
    assert decision.spec["mounts"] == spec["mounts"][:11] + spec["mounts"][12:]


@pytest.mark.parametrize(
    ("table", "stated", "result"),
    [
        ("defaults", None, "site"),
        ("defaults", "cri-containerd.apparmor.d", "site"),
        ("defaults", "containers-default-0.64.2", "site"),
        ("defaults", "theirs", "theirs"),
        ("defaults", "unconfined", "unconfined"),
        ("force", "theirs", "site"),
    ],
)
def test_the_apparmor_profile(judge, table, stated, result):
    spec = specs.pod()
    spec["process"]["apparmorProfile"] = stated
    decision = judge(spec, f'{table}.apparmor = "site"', apparmor=["site"])
    assert decision.spec["process"]["apparmorProfile"] == result


@pytest.mark.parametrize(
    ("table", "loaded", "is_refused"),
    [("defaults", None, False), ("force", None, True), ("defaults", ["site two"], True)],
)
def test_a_profile_that_cannot_apply_is_never_passed_over(judge, table, loaded, is_refused):
    decision = judge(specs.pod(), f'{table}.apparmor = "site"', apparmor=loaded)
    assert everything(decision) == ["apparmor.unusable"]
    assert bool(decision.found.violations) == is_refused

"""The defaults and forced values beyond env, rlimits, mounts and resources."""

import json

import pytest

from ociwrap.policy.loader import BrokenPolicy
from tests.support import specs
from tests.support.findings import everything, ids
from tests.support.stand_in_host import HOST_PID


def bounding(decision):
    return decision.spec["process"]["capabilities"]["bounding"]


def test_a_capability_is_dropped_in_every_set_and_spelling_before_the_gates(judge):
    spec = specs.with_capability(specs.plain(), "CAP_SYS_ADMIN")
    spec["process"]["capabilities"]["ambient"] = ["cap_sys_admin", "21"]
    decision = judge(spec, 'force.drop-capabilities = "cap_sys_admin"')
    assert everything(decision) == ["force.drop-capabilities"]
    expected = specs.plain()["process"]["capabilities"] | {"ambient": []}
    assert decision.spec["process"]["capabilities"] == expected


def test_a_default_drop_spares_what_was_asked_for(judge):
    spec = specs.with_capability(specs.plain(), "CAP_NET_ADMIN")
    assert bounding(judge(spec, 'defaults.drop-capabilities = "ALL"')) == ["CAP_NET_ADMIN"]
    assert bounding(judge(spec, 'force.drop-capabilities = "all"')) == []


@pytest.mark.parametrize(
    ("key", "table", "field"),
    [("no-new-privileges", "process", "noNewPrivileges"), ("read-only-root", "root", "readonly")],
)
@pytest.mark.parametrize(
    ("stated", "line", "result"),
    [
        (None, "defaults.{} = true", True),
        (False, "defaults.{} = true", False),
        (False, "force.{} = true", True),
        (True, "force.{} = false", True),
    ],
)
def test_switches(judge, key, table, field, stated, line, result):
    spec = specs.pod()
    spec[table][field] = stated
    assert judge(spec, line.format(key)).spec[table][field] is result


def test_a_root_made_read_only_gets_its_tmp(judge):
    decision = judge(specs.plain(), 'extends = "knative"\nforce.read-only-root = true')
    assert "/tmp" in specs.destinations(decision.spec)


def test_paths_groups_and_annotations_are_added_once(judge):
    spec = specs.plain() | {"annotations": {"kept": "bundle", "forced": "bundle"}}
    result = judge(
        spec,
        """
        [defaults]
        masked-paths = ["/proc/kcore/", "/etc/secret"]
        additional-gids = [0, "44"]
        annotations = { kept = "policy", "a.example/new" = 1 }
        [force]
        read-only-paths = "/etc"
        annotations.forced = "policy"
        """,
    ).spec
    assert result["linux"]["maskedPaths"] == [*spec["linux"]["maskedPaths"], "/etc/secret"]
    assert result["linux"]["readonlyPaths"] == [*spec["linux"]["readonlyPaths"], "/etc"]
    assert result["process"]["user"]["additionalGids"] == [0, 44]
    assert result["annotations"] == {"kept": "bundle", "forced": "policy", "a.example/new": "1"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('force.annotations."io.kubernetes.cri.sandbox-namespace" = "a"', "only containerd may"),
        ("force.sysctls.vm.swappiness = 1", "not a sysctl of a container's own"),
        ('force.hooks = "/bin/x"', "must be a table with stage and path"),
        ('force.hooks = { stage = "prestop", path = "/x" }', 'did you mean "p'),
        ('force.hooks = { stage = "poststop", path = "x" }', '"path", which must be an absolute'),
        ('force.hooks = { stage = "poststop", path = "/x", arg = 1 }', 'did you mean "args"'),
        ("force.shm-size = 64", "is only 64 bytes; add a unit"),
    ],
)
def test_faults(load, line, cause):
    with pytest.raises(BrokenPolicy, match=f"policy.toml:1: .*{cause}"):
        load(line)


def sysctls(decision):
    return decision.spec["linux"].get("sysctl")


def test_a_forced_sysctl_replaces_each_spelling(judge):
    spec = specs.plain()
    spec["linux"]["sysctl"] = {"net/core/somaxconn": "1"}
    assert everything(judge(spec, "defaults.sysctls.net.core.somaxconn = 9")) == []
    assert sysctls(judge(spec, "force.sysctls.net.core.somaxconn = 9")) == {
        "net/core/somaxconn": "9"
    }


def test_a_default_sysctl_goes_on_the_sandbox_where_the_pods_own_are(judge):
    policy = 'defaults.sysctls = "kernel.shmmni=9"'
    assert sysctls(judge(specs.pod("plain-sandbox"), policy)) == {"kernel.shmmni": "9"}
    assert everything(judge(specs.pod(), policy)) == []


def test_a_user_sysctl_is_set_only_in_a_user_namespace(judge):
    policy = "force.sysctls.user.max_user_namespaces = 0"
    decision = judge(specs.with_user_namespace(specs.plain()), policy)
    assert sysctls(decision) == {"user.max_user_namespaces": "0"}
    assert everything(judge(specs.plain(), policy)) == ["sysctls.skipped"]


def test_a_sysctl_never_reaches_the_hosts_namespace(judge):
    spec = specs.pod()
    spec["linux"]["namespaces"][1] = {"type": "ipc", "path": f"/proc/{HOST_PID}/ns/ipc"}
    assert everything(judge(spec, "force.sysctls.kernel.shmmni = 9")) == ["sysctls.skipped"]


@pytest.mark.parametrize(
    ("table", "stated", "size"),
    [("defaults", "65536k", "8589934592"), ("defaults", "1g", "1g"), ("force", "1g", "8589934592")],
)
def test_shm_size_of_a_tmpfs(judge, table, stated, size):
    spec = specs.plain()
    specs.mount_at(spec, "/dev/shm")["options"][-1] = f"size={stated}"
    result = judge(spec, f'{table}.shm-size = "8g"').spec
    assert specs.mount_at(result, "/dev/shm")["options"][-1] == f"size={size}"


def test_a_pods_shm_is_resized_in_place_and_a_volume_is_not(judge):
    spec, policy = specs.pod(), 'force.shm-size = "8g"'
    decision = judge(spec, policy)
    assert (ids(decision.found.edits), decision.changes_spec) == (["force.shm-size"], False)
    for source in ("/dev/shm", f"{specs.pods_directory(spec)}/volumes/kubernetes.io~empty-dir/shm"):
        specs.mount_at(spec, "/dev/shm")["source"] = source
        assert everything(judge(spec, policy)) == []


def test_hooks_get_an_environment_and_a_timeout(judge):
    spec = specs.plain() | {"hooks": {"poststop": [{"path": "/bin/sh"}, {"path": "/bin/true"}]}}
    entry = '.hooks = { stage = "PostStop", path = "/bin/sh", env = "A=b" }'
    assert everything(judge(spec, "defaults" + entry)) == []
    kept, hook = judge(spec, "force" + entry).spec["hooks"]["poststop"]
    assert kept == {"path": "/bin/true"}
    assert (hook["args"], hook["env"][1:], hook["timeout"]) == (["/bin/sh"], ["A=b"], 30)
    assert hook["env"][0].startswith("PATH=/")


@pytest.mark.parametrize(("optional", "findings"), [("false", ["hooks.missing"]), ("true", [])])
def test_a_missing_hook(judge, optional, findings):
    policy = f'[[force.hooks]]\nstage = "poststop"\npath = "/no/hook"\noptional = {optional}'
    assert everything(judge(specs.plain(), policy)) == findings


ALLOW = {"action": "SCMP_ACT_ALLOW"}
DOCKER_PROFILE = {
    "defaultAction": "SCMP_ACT_ERRNO",
    "archMap": [
        {"architecture": "SCMP_ARCH_X86_64", "subArchitectures": ["SCMP_ARCH_X86"]},
        {"architecture": "SCMP_ARCH_AARCH64", "subArchitectures": ["SCMP_ARCH_ARM"]},
    ],
    "syscalls": [
        {"name": "read", "comment": "", "includes": {}, **ALLOW},
        {"names": ["mount"], "includes": {"caps": ["CAP_SYS_ADMIN"]}, **ALLOW},
        {
            "names": ["chroot"],
            "includes": {"caps": ["CAP_SYS_CHROOT"], "minKernel": "4.8"},
            **ALLOW,
        },
        {"names": ["future"], "includes": {"minKernel": "99.0"}, **ALLOW},
        {"names": ["foreign"], "includes": {"arches": ["s390"]}, **ALLOW},
        {"names": ["kill"], "excludes": {"caps": ["CAP_SYS_ADMIN", "CAP_KILL"]}, **ALLOW},
    ],
}


def test_a_docker_profile_is_resolved_for_the_container(judge, tmp_path):
    path = tmp_path / "profile.json"
    path.write_text(json.dumps(DOCKER_PROFILE), encoding="utf-8-sig")
    profile = judge(specs.plain(), f'defaults.seccomp = "{path}"').spec["linux"]["seccomp"]
    assert len(profile.pop("architectures")) == 2
    assert profile == {
        "defaultAction": "SCMP_ACT_ERRNO",
        "syscalls": [{"names": ["read"], **ALLOW}, {"names": ["chroot"], **ALLOW}],
    }
    confined = specs.captured("docker20.10-run")
    assert everything(judge(confined, f'defaults.seccomp = "{path}"')) == []
    assert everything(judge(confined, f'force.seccomp = "{path}"')) == ["force.seccomp"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("{}", "defaultAction is missing"),
        ('{"defaultAction": ""}', "defaultAction must be one of SCMP_ACT_ALLOW"),
        (json.dumps(DOCKER_PROFILE | {"syscalls": [{"arg": [], **ALLOW}]}), "[0].arg is no field"),
        (json.dumps(DOCKER_PROFILE | {"architectures": ["x86"]}), "such as SCMP_ARCH_X86_64"),
    ],
)
def test_an_unusable_profile_refuses_and_policy_check_warns(judge, wrapper, tmp_path, text, cause):
    path = tmp_path / "profile.json"
    if text:
        path.write_text(text)
    [violation] = judge(specs.plain(), f'force.seccomp = "{path}"').found.violations
    assert violation.rule_id == "seccomp.unusable" and cause in violation.message
    assert violation.message in wrapper("policy", "check").stdout

"""The other defaults and the gates, in real containers and their `exec`s."""

import json

import pytest

from tests.support import specs
from tests.support.wrapper import refusal

LOOK = """
    echo $TZ; ulimit -c; ulimit -n; id -G
    awk '/CapBnd|NoNewPrivs/ { print $2 }' /proc/self/status
"""
PROCESS_EDITS = """
    [force]
    env.TZ = "UTC"
    rlimits.core = 0
    drop-capabilities = "ALL"
    no-new-privileges = true
    additional-gids = 44
"""
EDITED = ["UTC", "0", "1024", "0", "44", "0" * 16, "1"]


def test_exec_gets_the_edits_that_the_bare_runtime_would_lose(container):
    del container.spec["process"]["noNewPrivileges"]
    container.set_policy(PROCESS_EDITS)
    container.start()
    container.policy.write_text("[broken")
    assert container.exec_as_containerd("echo [$TZ]", container.runtime) == ["[]"]
    assert container.exec_as_containerd(LOOK) == EDITED
    assert (
        container.exec(LOOK, "-c", "CAP_NET_RAW", "-e", "TZ=CET", "--no-new-privs=false") == EDITED
    )
    for inherited in ("capabilities", "rlimits"):
        del container.spec["process"][inherited]
    assert container.exec_as_containerd(LOOK) == EDITED


def test_a_container_with_no_record_is_judged_by_the_current_policy(container):
    container.spec["annotations"] = specs.pod()["annotations"]
    container.start(program=container.runtime)
    container.set_policy('[[rule]]\nname = "r"\nmatch.namespace = "team-a"\nforce.env.TZ = "UTC"')
    assert container.exec_as_containerd("echo $TZ") == container.exec("echo $TZ") == ["UTC"]
    escalation = container.call("exec", "--cap", "CAP_SYS_ADMIN", container.id, "true")
    assert "[gates.privileged]" in refusal(escalation)


def test_the_defaults_that_confine(container):
    profile, noted = container.bundle / "profile.json", container.bundle / "noted"
    rule = {"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38}
    profile.write_text(json.dumps({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}))
    (container.rootfs / "etc" / "secret").write_text("shown")
    (container.rootfs / "etc" / "plain").touch()
    container.set_policy(f"""
        [defaults]
        shm-size = "96m"
        sysctls = {{ net.core.somaxconn = 77, kernel.shmmni = 78 }}
        annotations."a.example/b" = "c"
        read-only-root = true
        masked-paths = "/etc/secret"
        read-only-paths = "/run"
        seccomp = "{profile}"
        [[defaults.hooks]]
        stage = "createRuntime"
        path = "/bin/sh"
        args = ["sh", "-c", "cat >$NOTED"]
        env.NOTED = "{noted}"
    """)
    script = """
        df -m /dev/shm | awk 'END { print $2 }'; cat /proc/sys/net/core/somaxconn
        cat /proc/sys/kernel/shmmni /etc/secret; probe open w /etc/plain
        touch /run/a 2>&1 | grep -o Read-only; mkdir /dev/shm/a 2>&1 | grep -o implemented
    """
    assert container.words(script) == ["96", "77", "78", "EROFS", "Read-only", "implemented"]
    assert json.loads(noted.read_text())["annotations"] == {"a.example/b": "c"}


def test_the_least_uid_is_the_hosts(container):
    container.set_policy("gates = { min-uid = 1000, min-gid = 1000 }")
    assert "[gates.min-uid] process.user.uid: uid 0 is below" in refusal(container.run("true"))
    specs.with_user_namespace(container.spec)
    container.lab.output("chown", "-hR", "100000:100000", container.rootfs)
    assert container.words("id -u; touch /tmp/made") == ["0"]
    assert (container.rootfs / "tmp" / "made").stat().st_uid == 100000


def test_a_read_only_bind_must_cover_the_mounts_below_it(container):
    top = f"/run/{container.id}"
    container.lab.output("sh", "-c", f"mkdir -p {top}/below && mount -t tmpfs tmpfs {top}/below")
    specs.with_bind(container.spec, top, "/m", "rbind", "ro")
    container.set_policy(f'gates.allow-ro-binds = "{top}"')
    script = "touch /m/below/a 2>/dev/null; echo $?"
    assert container.words_unwrapped(script) == ["0"]
    assert f"leaves the mount at {top}/below writable" in refusal(container.run(script))


def test_with_rro_it_does(container):
    container.need_rro()
    container.prelude = "mkdir -p /run/top/below; mount -t tmpfs tmpfs /run/top/below"
    specs.with_bind(container.spec, "/run/top", "/m", "rbind", "ro", "rro")
    container.set_policy('gates.allow-ro-binds = "/run/top"')
    assert container.words("touch /m/below/a 2>&1 | grep -o Read-only") == ["Read-only"]


@pytest.mark.parametrize(
    ("change", "closed", "opened"),
    [
        ({"hostname": "a b"}, "", "gates.invalid-hostname = true"),
        ({"hostnam": "a"}, 'unknown-fields = "refuse"', 'unknown-fields = "warn"'),
        (
            # crun complains of a hook that ends before it has been sent the state.
            {"hooks": {"poststop": [{"path": "/bin/sh", "args": ["sh", "-c", "read _; :"]}]}},
            "gates.allow-hooks = []",
            'gates.allow-hooks = ["/bin/sh"]',
        ),
    ],
    ids=["hostname", "unknown-field", "hook"],
)
def test_a_gate_refuses_until_it_is_opened(container, change, closed, opened):
    container.spec |= change
    container.set_policy(closed)
    assert f"(to allow: {opened.replace('warn', 'keep')})" in refusal(container.run("echo ran"))
    container.set_policy(opened)
    assert container.words("echo ran") == ["ran"]


def test_the_confinement_gates_and_removals_hold_at_exec(container):
    process = container.spec["process"]
    process["capabilities"] = {kind: ["CAP_KILL"] for kind in ("bounding", "permitted")}
    specs.with_bind(specs.with_env(container.spec, "LD_A=own"), "/usr", "/run/secrets/a")
    container.set_policy("""
        force = { unset-env = "LD_*", remove-mounts = "/run/secrets" }
        [gates]
        only-capabilities = "KILL"
        privilege-escalation = false
        allow-selinux-types = "container_t"
    """)
    container.start()
    look = (
        "echo [$LD_A]; grep -c secrets /proc/mounts; awk '/NoNew/ { print $2 }' /proc/self/status"
    )
    assert container.exec_as_containerd(look) == ["[]", "0", "1"]
    assert container.exec(look, "--env", "LD_A=flag") == ["[]", "0", "1"]
    for flag, rule_id in (
        ("--cap=CAP_SYS_PTRACE", "gates.capability"),
        ("--no-new-privs=false", "gates.privilege-escalation"),
        ("--process-label=system_u:system_r:spc_t:s0", "gates.selinux-type"),
    ):
        assert f"[{rule_id}]" in refusal(container.call("exec", flag, container.id, "true"))
    del process["noNewPrivileges"]
    with pytest.raises(RuntimeError, match=r"\[gates.privilege-escalation\]"):
        container.exec_as_containerd("true")


def test_apparmor_in_a_kernel_that_has_it(v2_container):
    container, process = v2_container, v2_container.spec["process"]
    rules = "flags=(attach_disconnected) { file, capability, signal, unix, }"
    text = "".join(f"profile {name} {rules}\n" for name in ("site", "docker-default"))
    container.lab.output("apparmor_parser", "--replace", "--skip-cache", input=text)
    closed = "gates = { unconfined-apparmor = false, allow-apparmor-profiles = [] }\n"
    for policy, rule_id in (("", "gates.unconfined-apparmor"), ("absent", "apparmor.unusable")):
        container.set_policy(closed + f'force.apparmor = "{policy}"' * bool(policy))
        assert f"[{rule_id}]" in refusal(container.run("true"))

    container.set_policy(closed + 'defaults.apparmor = "site"')
    process["apparmorProfile"] = "docker-default"
    container.start()
    look = "cat /proc/1/attr/current /proc/self/attr/current"
    assert container.exec_as_containerd(look) == ["site", "(enforce)"] * 2
    del process["apparmorProfile"]  # bare runc would leave this one unconfined
    assert container.exec_as_containerd(look) == ["site", "(enforce)"] * 2
    escape = container.call("exec", "--apparmor=unconfined", container.id, "true")
    assert "[gates.unconfined-apparmor]" in refusal(escape)

"""A first install, in which both nodes are of the control plane."""

_ROLES = "node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/etcd"


def install_on_two_control_plane_nodes(fleet, values):
    """The first restart is held up until the other node has been seen to wait for it."""
    log, gate = fleet.lab.work / "restarts", fleet.lab.work / "gate"
    log.touch()
    tainted = {node.name for node in fleet.nodes if "taints" in fleet.said_of(node)}
    for node, role in zip(fleet.nodes, _ROLES, strict=True):
        fleet.kubectl("label", "node", node.name, f"{role}=true")
        held_up = f"echo {node.name} >>{log}; until [ -e {gate} ]; do sleep 0.2; done"
        node.set_restart(f"{held_up}; {node.engine.restart_command}")
    try:
        fleet.upgrade(**values)
        [name] = fleet.lab.wait_for("a restart", lambda: log.read_text().split())
        first, second = sorted(fleet.nodes, key=lambda node: node.name != name)
        said = fleet.await_status(second, "no-handler", f"waits for its turn, which {name} ")
        assert "ociwrap" not in said and ("taints" in said) == (second.name in tainted)
        assert second.engine.config.read_text() == second.stock_config
        assert log.read_text().split() == [first.name]

        gate.touch()
        fleet.lab.wait_for("the other restart", lambda: second.name in log.read_text())
        assert fleet.said_of(first).get("ociwrap") == "ready"
        fleet.await_rollout()
    finally:
        gate.touch()
        for node, role in zip(fleet.nodes, _ROLES, strict=True):
            fleet.kubectl("label", "node", node.name, f"{role}-")
            node.set_restart(node.engine.restart_command)
    leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
    fleet.lab.wait_for("the turn to end", lambda: "ociwrap" not in str(fleet.read(leases)))
    assert log.read_text().split() == [first.name, second.name]

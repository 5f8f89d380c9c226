"""Gives a running container a device, or takes one away. The policy judges it as at create."""

import os
from contextlib import ExitStack
from typing import Any

from ociwrap.decision import Decision
from ociwrap.devices import OCI_DEFAULTS, UNDENIABLE, Devices, DeviceSet, granted_by, rules_for
from ociwrap.errors import Failure
from ociwrap.host import Host
from ociwrap.judge import run_steps
from ociwrap.live.container import Container
from ociwrap.live.device_access import change_access, require_changeable
from ociwrap.live.nodes import DevDirectory
from ociwrap.policy.device_values import AddedDevice, added_device, gpu_id
from ociwrap.policy.values import BadValue
from ociwrap.spec.access import items
from ociwrap.step_order import DEVICE_STEPS
from ociwrap.steps.device_add import add_device
from ociwrap.verbs.outcome import carry_out_effects, refusal_of

Json = dict[str, Any]

_RULES = "linux.resources.devices"
_GPU_KIND = "runtime.nvidia.com/gpu"
_STOCK = DeviceSet(OCI_DEFAULTS + UNDENIABLE)
# Every GPU of a container needs these.
_SHARED_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")


def parse_device(text: str) -> AddedDevice:
    try:
        if text.startswith("/") or "=" in text:
            return added_device(text)
        return added_device(f"{_GPU_KIND}=all") | {"host": f"{_GPU_KIND}={gpu_id(text)}"}
    except BadValue as fault:
        raise Failure(f'"{text}" {fault}') from None


class DeviceChange:
    def __init__(self, container: Container, entry: AddedDevice, decision: Decision) -> None:
        self._container = container
        self._entry = entry
        self._decision = decision
        self._host = Host(container.bundle, container.id)
        self._host.records = container.node.records
        container.node.records.lock()  # another change, or a create that counts GPUs, must wait
        self._record = container.full_record()
        self._rules: list[Json] = self._record["outline"]["device_rules"] or []
        if container.is_paused:
            raise Failure(f"container {container.id} is paused; resume it first")
        require_changeable(container.cgroup, self._rules)

    def _resolve(self, decision: Decision) -> list[tuple[Json, Devices]]:
        """The nodes that a container would get for the entry at create, with their access."""
        scratch = decision.trial()
        scratch.spec, scratch.is_enforcing = (
            {"process": dict(self._record["outline"]["process"])},
            decision.is_enforcing,
        )
        add_device(scratch.spec, self._entry, self._host, scratch)
        decision.violations += scratch.violations
        if decision.violations:
            raise Failure(refusal_of(decision))
        decision.host_nodes = scratch.host_nodes
        decision.effects = [effect for effect in scratch.effects if not effect[2]]
        decision.edits += [finding for finding, _, _ in decision.effects]
        self._has_more_than_nodes = bool(items(scratch.spec, "mounts"))
        granted = granted_by(items(scratch.spec, _RULES))
        nodes = [(node, Devices.of_node(node)) for node in items(scratch.spec, "linux.devices")]
        return [(n, d.with_access(granted.access_to(d))) for n, d in nodes if d.kind != "p"]

    def add(self) -> None:
        decision, before = self._decision, granted_by(self._rules)
        nodes = self._resolve(decision)
        wanted = [d.with_access(d.access + before.access_to(d)) for _, d in nodes]
        added = [d for d in wanted if set(d.access) - {*before.access_to(d), *_STOCK.access_to(d)}]
        rules = self._rules + [device.as_rule() for device in added]
        decision.spec = {"linux": {"resources": {"devices": rules}}}
        decision.made_with = {
            "wanted": [device for _, device in nodes],
            "name": self._entry["host"],
        }
        run_steps(DEVICE_STEPS, self._host, decision)
        if decision.violations:
            raise Failure(refusal_of(decision))

        carry_out_effects(decision, lambda message: None)
        dev = DevDirectory(self._container)
        with ExitStack() as undo:
            for node, device in nodes:  # harmless until the cgroup allows them
                dev.add(node, device, decision.host_nodes[device.numbers], undo)
            self._commit(rules, added, [], undo)
        for node, device in nodes:
            decision.edit("device.added", "linux.devices", f"added {node['path']} ({device})")
        if self._has_more_than_nodes and not self._record["outline"]["has_device_files"]:
            message = "only nodes were added: a running container gets no libraries or other mounts"
            decision.warn("device.nodes-only", "mounts", message)

    def remove(self) -> list[Devices]:
        """Returns the devices that were taken away."""
        decision, before = self._decision, granted_by(self._rules)
        dev = DevDirectory(self._container)
        present = dev.nodes()
        named = self._named_for_removal(present)
        # A grant of only "m" opens nothing, and under a wildcard for "m" it leaves just its node.
        held = {device.numbers for device in (*before.members(), *present.values())}
        removed = [
            device.with_access(before.access_to(device) or "m")
            for device in named
            if before.opens(device) or device.numbers in held
        ]
        exact = {device.numbers for device in removed}
        after = DeviceSet([member for member in before.members() if member.numbers not in exact])
        for device in named:
            if after.opens(device) or _STOCK.opens(device):
                raise Failure(
                    f"{device.numbers} cannot be denied alone: the runtime or a wildcard allows it"
                )
        if not removed:
            raise Failure(f"container {self._container.id} does not have {self._entry['host']}")
        rules = rules_for(after.members())
        with ExitStack() as undo:
            self._commit(rules, [], removed, undo)
        for device in removed:
            decision.edit("device.removed", "linux.devices", f"removed {device.numbers}")
            for path in dev.remove(device):
                decision.warn(
                    "device.node-kept", "linux.devices", f"{path} stays, and cannot be opened"
                )
        return removed

    def _named_for_removal(self, present: dict[str, Devices]) -> list[Devices]:
        """A path is the container's own, so a device that the host has lost can still go."""
        name = self._entry["host"]
        if name in present:
            return [present[name]]
        lenient = self._decision.trial()
        lenient.is_enforcing = False  # what the policy no longer allows must be removable
        nodes = self._resolve(lenient)
        names = {os.path.basename(node["path"]) for node, _ in nodes}
        keeps_its_gpu = any(name.startswith("nvidia-cap") for name in names) and any(
            path.startswith("/dev/nvidia-caps/") and os.path.basename(path) not in names
            for path in present
        )
        return [
            device
            for node, device in nodes
            if (base := os.path.basename(node["path"])) not in _SHARED_NODES or len(nodes) == 1
            if not keeps_its_gpu or base.startswith("nvidia-cap")
        ]

    def _commit(
        self, rules: list[Json], added: list[Devices], removed: list[Devices], undo: ExitStack
    ) -> None:
        if added or removed:
            change_access(self._container.cgroup, granted_by(rules), added, removed, undo)
            self._record["outline"]["device_rules"] = rules
            self._container.node.records.replace(self._container.id, self._record)
        undo.pop_all()

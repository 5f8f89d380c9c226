"""The device filter: nodes and cgroup rules here, mounts in device_mounts.py."""

from __future__ import annotations

from ociwrap.devices import (
    EVERYTHING,
    OCI_DEFAULTS,
    TERMINALS,
    UNDENIABLE,
    Devices,
    DeviceSet,
    granted_by,
    is_reset,
    rules_for,
)
from ociwrap.errors import shorten
from ociwrap.host import Unreadable
from ociwrap.spec.access import assign, items, namespace
from ociwrap.steps.device_mounts import filter_mounts
from ociwrap.steps.device_scope import Scope

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json

_RULES = "linux.resources.devices"


def filter_devices(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    scope = Scope(settings, host, decision)
    if settings["devices.keep-allocated"] and decision.subject.namespace is not None:
        for device in _allocated(spec):
            scope.allow(device)
    filter_mounts(spec, scope)
    if scope.is_filtering:
        _filter_nodes(spec, scope)
        _filter_rules(spec, scope)


def _allocated(spec: Json) -> list[Devices]:
    """A pod has no field for devices, so a node with a rule of its own came from the kubelet.

    A privileged pod's nodes come with an allow-all rule instead.
    """
    rules = items(spec, _RULES)
    if any(is_reset(rule) and rule.get("allow") for rule in rules):
        return []
    nodes = {Devices.of_node(node).numbers for node in items(spec, "linux.devices")}
    return [device for device in granted_by(rules).members() if device.numbers in nodes]


def _filter_nodes(spec: Json, scope: Scope) -> None:
    nodes = items(spec, "linux.devices")
    kept = [
        node
        for index, node in enumerate(nodes)
        if not _strips_node(spec, node, f"linux.devices[{index}]", scope)
    ]
    nodes[:] = kept


def _strips_node(spec: Json, node: Json, path: str, scope: Scope) -> bool:
    device, name = Devices.of_node(node), shorten(node["path"])
    if device.kind != "p" and not scope.allows(device):
        return scope.reject("devices.node", path, f"{name} ({device.numbers})", [device])
    if namespace(spec, "user"):
        # The runtime cannot make nodes there, and binds whatever the host has at the same path.
        try:
            actual = scope.host.device(node["path"])
        except Unreadable as error:
            scope.decision.cannot_judge(path, error)
            return False
        if actual and not scope.allows(actual):
            what = f"the host's {name} ({actual.numbers}), which a user namespace would get,"
            return scope.reject("devices.node", path, what, [actual])
    return False


def _filter_rules(spec: Json, scope: Scope) -> None:
    """Rules are rebuilt, not filtered: runtimes disagree about denials, but not about grants."""
    rules = items(spec, _RULES)
    last_reset = max((index for index, rule in enumerate(rules) if is_reset(rule)), default=None)
    rebuild = False
    for index in range(last_reset or 0, len(rules)):
        rule, path = rules[index], f"{_RULES}[{index}]"
        if not rule.get("allow"):
            continue
        if is_reset(rule):
            if any(_excess(devices, scope) for devices in EVERYTHING):
                rebuild |= scope.reject("devices.rule", path, "access to all devices", EVERYTHING)
        elif excess := _excess(Devices.of_rule(rule), scope):
            rebuild |= scope.reject("devices.rule", path, f"access to {excess}", [excess])

    if rebuild:
        assign(spec, _RULES, rules_for(_permitted(granted_by(rules), scope)))
    else:
        ensure_reset(spec, scope.decision)


def ensure_reset(spec: Json, decision: Decision) -> None:
    rules = items(spec, _RULES)
    resets = list(filter(is_reset, rules))
    if not resets or not _is_plain_reset(resets[-1]):
        assign(spec, _RULES, rules_for(granted_by(rules).members()))
        message = "made to start with a rule that denies all; without one, crun denies nothing"
        decision.edit("devices.deny-all", _RULES, message)


def _is_plain_reset(rule: Json) -> bool:
    """On cgroup v2, crun honours the numbers and access that runc ignores."""
    numbers = (rule.get("major"), rule.get("minor"))
    return bool(rule.get("allow")) or (len(rule["access"]) == 3 and set(numbers) <= {None, -1})


def _excess(granted: Devices, scope: Scope) -> Devices | None:
    """The part of a grant that is not allowed. Making a node is always allowed: opening is not."""
    if any(stock.includes(granted) for stock in UNDENIABLE):
        return None
    excess = granted.without_access("m" + scope.access_to(granted))
    return excess if excess.access else None


def _permitted(granted: DeviceSet, scope: Scope) -> list[Devices]:
    # A node that is listed at a default path loses runc's own rule for it, so a narrowed
    # allow-all has to name the defaults.
    allowed = [*OCI_DEFAULTS, TERMINALS, *scope.allowed().members()]
    permitted = DeviceSet([])
    for grant in granted.members():
        parts = (
            [grant.overlap(devices) for devices in allowed] if _excess(grant, scope) else [grant]
        )
        for part in filter(None, parts):
            permitted.add(part)
    return permitted.members()

"""Holds a pod's requests to what the device plugin answered for that very container.

What is given is always named in the plugin's words. The author's words only choose among those.
"""

from ociwrap.base.errors import count, summarise
from ociwrap.decision.allocated import Allocated
from ociwrap.decision.case import Case, Request
from ociwrap.decision.exposure import exposed_by, real_source
from ociwrap.decision.findings import Remedy
from ociwrap.host.allocations import PLUGINS, REWRITE, Allocation, has_never_allocated
from ociwrap.nvidia import request as channels
from ociwrap.oci.access import environment, is_read_only
from ociwrap.steps.devices.requests import allocated_cdi_names, ignore_request, split_names
from ociwrap.steps.gates.binds import foreign_binds
from ociwrap.steps.gates.namespaces import is_in_host_user_namespace

_BY_MOUNT, _BY_VARIABLE = "a volume mount", "a variable"
_REMEDIES = {
    _BY_MOUNT: Remedy("nvidia.require-allocation", False, caution=channels.ANY_GPU),
    _BY_VARIABLE: Remedy(channels.TRUST_VARIABLE, True, caution=channels.ANY_GPU),
}


def hold_to_allocation(case: Case) -> None:
    """Cut a pod's request for GPUs down to its allocation."""
    by_mounts, by_variable = case.plan.unproven
    if asked := by_mounts or by_variable:
        with case.reading(asked.path):
            case.plan.request = _allocated_request(case, by_mounts, by_variable)


def _allocated_request(
    case: Case, by_mounts: Request | None, by_variable: Request | None
) -> Request | None:
    marked = by_mounts and _own_part(case, by_mounts, _BY_MOUNT)
    if case.settings[channels.TRUST_VARIABLE]:
        return marked or by_variable
    if not by_variable:
        return None if channels.declines_gpus(case.spec) else marked
    if _serves_the_node(case):
        return marked or by_variable
    named = _own_part(case, by_variable, _BY_VARIABLE)
    if named and not marked and not case.settings["devices.keep-allocated"]:
        message = "ignored a request for GPUs that the kubelet allocated"
        ignore_request(case, named.path, message, Remedy("devices.keep-allocated", True))
        return None
    return named or marked


def allocated_channels(
    case: Case, by_mounts: Request | None, by_variable: Request | None
) -> Request | None:
    """Cut a pod's request for IMEX channels down to its allocation."""
    own = own_channels(case)
    for asked, way in ((by_mounts, _BY_MOUNT), (by_variable, _BY_VARIABLE)):
        if not asked:
            continue
        if way == _BY_VARIABLE and (case.settings[channels.TRUST_VARIABLE] or _is_admin(case)):
            return asked
        given = [number for number in asked.ids if number in own]
        if given != asked.ids:
            what = count(len(asked.ids) - len(given), "IMEX channel")
            _report(case, asked, way, f"{what} that the kubelet did not allocate to it")
        if given:
            return Request(given, asked.path)
    return None


def own_channels(case: Case) -> list[str]:
    answer = case.shared(Allocated).to_container
    texts = [text for name, text in answer.variables if name == channels.IMEX_VARIABLE]
    marked = [name.removeprefix("imex/") for name in _markers(answer) if name.startswith("imex/")]
    return split_names(",".join(texts)) + marked


def is_plugins_variable(case: Case, name: str) -> bool:
    """Whether the container has this variable just as a device plugin set it."""
    return (name, environment(case.spec).get(name)) in case.shared(Allocated).to_container.variables


def _serves_the_node(case: Case) -> bool:
    """Test for a plugin or an exporter. Either could take every GPU without asking.

    A pod that was allocated GPUs is a workload, however privileged, and gets only those.
    """
    allocated = case.shared(Allocated)
    if _gpus_of(allocated.to_pod):
        return False
    # With no checkpoint, a workload looks like an exporter. The plugin must start even then.
    if _is_admin(case) and (not allocated.fault or has_never_allocated(case.host)):
        return True
    return _can_write_the_checkpoint(case)


def _is_admin(case: Case) -> bool:
    """Any pod may have CAP_SYS_ADMIN in a user namespace of its own."""
    return channels.is_privileged(case.spec) and is_in_host_user_namespace(case)


def _can_write_the_checkpoint(case: Case) -> bool:
    """The gates have judged this bind, by the same resolved source."""
    writable = [mount for mount in foreign_binds(case) if not is_read_only(mount)]
    return any(exposed_by(case, one)[0].real == real_source(case.host, PLUGINS) for one in writable)


def _own_part(case: Case, asked: Request, way: str) -> Request | None:
    """Keep what the container was allocated, and report the rest."""
    answer = case.shared(Allocated).to_container
    own = _gpus_of(answer)
    if not own:
        undo = f"set {channels.VARIABLE}=void" if way == _BY_VARIABLE else "delete the mount"
        advice = f"ask for a GPU in resources.limits, or {undo}"
        _report(case, asked, way, f"GPUs, since the kubelet allocated it none; {advice}")
        return None
    # Where two resources set the variable, the kubelet passes on only one of the values.
    if asked.ids == own or (way == _BY_VARIABLE and asked.ids in _lists_in_variable(answer)):
        return Request(own, asked.path)
    from ociwrap.nvidia.narrowing import narrow

    given, foreign, wants_more = narrow(case, asked.ids, own)
    if foreign:
        what = f"{count(foreign, 'GPU')} that the kubelet did not allocate to it"
        _report(case, asked, way, f"{what}; name only its own: {summarise(own, 2)}")
    elif wants_more:  # it has what it was meant to, so this never refuses
        message = f"asks for all GPUs by {way}, and gets the {len(own)} that the kubelet allocated"
        case.warn("nvidia.request-ignored", asked.path, message, _REMEDIES[way])
    return Request(given, asked.path) if given else None


def _report(case: Case, asked: Request, way: str, what: str) -> None:
    fault = case.shared(Allocated).fault
    remedy: Remedy | None = _REMEDIES[way]
    if not fault:
        message = f"ignored the container's request by {way} for {what}"
    elif has_never_allocated(case.host):
        message = f"ignored a request by {way}: {fault}, as no device plugin has run here"
    else:  # the node needs mending, and not the policy
        message, remedy = f"ignored a request by {way}: {fault}; {REWRITE}", None
    ignore_request(case, asked.path, message, remedy)


def _gpus_of(answer: Allocation) -> list[str]:
    """A sharing plugin's device ids are its own invention, so only its answer names the GPUs."""
    names = [name for listed in _lists_in_variable(answer) for name in listed]
    names += map(channels.marked_id, _markers(answer))
    by_cdi = [name for name in allocated_cdi_names(answer) if "nvidia.com/" in name]
    return list(dict.fromkeys(filter(None, names))) or by_cdi


def _lists_in_variable(answer: Allocation) -> list[list[str]]:
    return [channels.ids_in(text) for name, text in answer.variables if name == channels.VARIABLE]


def _markers(answer: Allocation) -> list[str]:
    return [channels.marker_name(source, target) for source, target, _ in answer.mounts]

"""What a manifest leaves open, where the policy depends on it. The steps report the rest."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ociwrap.base.errors import shorten
from ociwrap.base.globs import is_pattern, matches, matches_any
from ociwrap.decision.case import Case
from ociwrap.decision.findings import Finding
from ociwrap.manifests.bundles import POD_IDS, ModelBundle
from ociwrap.manifests.fields import Field
from ociwrap.manifests.mounts import Placed
from ociwrap.manifests.pod import Container, Pod
from ociwrap.nvidia.request import is_privileged
from ociwrap.oci.access import runtime_annotations
from ociwrap.policy.types import Policy

_GPU_VARIABLE = "NVIDIA_VISIBLE_DEVICES"
# Kubernetes makes names up from digits and consonants.
_MADE_UP = re.compile(r"[0-9b-df-hj-np-tv-xz-]+")


@dataclass(frozen=True)
class Unknown:
    field: Field
    message: str


def rests_on_unknown(finding: Finding, bundle: ModelBundle) -> bool:
    """Whether a step has taken the absence of something in the model for a fact."""
    user, is_mapped = bundle.spec["process"]["user"], bundle.pod.has_own_users
    if finding.rule_id in ("gates.min-uid", "gates.min-gid"):
        name = finding.path.removeprefix("process.user.")
        is_out_of_range = not finding.remedy
        return (name in ("uid", "gid") and name not in user) or (is_mapped and not is_out_of_range)
    if finding.rule_id == "knative.port" and bundle.container:
        return bundle.container.variables.get("PORT") is None
    return finding.rule_id in ("devices.add", "devices.missing")


class PolicyNeeds:
    """What a policy's rules want to know of a pod, found once for all workloads."""

    def __init__(self, policy: Policy) -> None:
        conditions = [one for rule in policy["rules"] for one in (rule["match"], rule["unless"])]
        self.pod_patterns = {pattern for one in conditions for pattern in one.get("pod", ())}
        names = (name.partition(".") for one in conditions for name in one)
        self.annotations = {annotation for _, _, annotation in names if annotation}


def unknowns(bundle: ModelBundle, case: Case, needs: PolicyNeeds) -> Iterator[Unknown]:
    yield from _of_ids(bundle, case)
    if container := bundle.container:
        yield from _of_variables(container, case)
        yield from _of_volumes(bundle, case)
        yield from _of_devices(container, case)
        yield from _of_security_modules(container, case)
    else:
        yield from _of_annotations(bundle.pod, case, needs)
        yield from _of_name(bundle.pod, needs)


def _of_ids(bundle: ModelBundle, case: Case) -> Iterator[Unknown]:
    pod, container, user = bundle.pod, bundle.container, bundle.spec["process"]["user"]
    least_uid, least_gid = case.settings["gates.min-uid"], case.settings["gates.min-gid"]
    if pod.has_own_users:
        if max(least_uid, least_gid) > POD_IDS:
            yield Unknown(pod.spec["hostUsers"], "only a node shows which of its ids a pod gets")
        return
    if not container:
        return
    # With runAsNonRoot, the kubelet itself turns root away.
    if "uid" not in user and least_uid > bool(container.setting("runAsNonRoot").flag()):
        message = "only the image shows its user, which gates.min-uid judges; set runAsUser"
        yield Unknown(container.setting("runAsUser"), message)
    merging = pod.context["supplementalGroupsPolicy"]
    if least_gid and ("gid" not in user or merging.choice("Merge", "Strict") != "Strict"):
        message = "only the image shows its user's groups, which gates.min-gid judges; "
        message += "set runAsGroup, and supplementalGroupsPolicy to Strict"
        yield Unknown(merging if "gid" in user else container.setting("runAsGroup"), message)


def _of_variables(container: Container, case: Case) -> Iterator[Unknown]:
    settings, given = case.settings, container.variables
    names = [
        n for n in settings["defaults.env"] if n not in given and n not in settings["force.env"]
    ]
    heeds_request = (
        is_privileged(case.spec)
        or settings["nvidia.visible-devices-envvar-when-unprivileged"]
        or settings["nvidia.on-ignored-request"] == "refuse"
    )
    by_value = [_GPU_VARIABLE] if heeds_request else []
    by_value += ["PORT"] * matches_any(settings["knative.serving-containers"], container.name)
    names += [name for name in by_value if given.get(name) is None]
    names += [p for p in settings["force.unset-env"] if is_pattern(p) or p not in given]
    if names:
        listed = shorten(", ".join(dict.fromkeys(names)))
        message = f"the image, a ConfigMap or a Secret may set {listed}"
        yield Unknown(container.field["env"], message)


def _of_volumes(bundle: ModelBundle, case: Case) -> Iterator[Unknown]:
    settings = case.settings
    lists = settings["gates.allow-ro-binds"], settings["gates.allow-rw-binds"]
    has_lists = lists != (None, None) and "/" not in (lists[1] or ())
    is_open = settings["gates.privileged"] and settings["gates.unmasked-proc"]
    heeds_contents = has_lists or not is_open or settings["devices.on-violation"] != "keep"
    removed = {f.path for f in case.found.edits if f.rule_id == "force.remove-mounts"}
    for index, placed in enumerate(bundle.mounts):
        if f"mounts[{index}]" in removed or placed.mount["source"] == "/dev/null":
            continue
        if placed.volume == "hostPath" and heeds_contents:
            yield Unknown(placed.field, _about_host_path(placed, case))
        elif placed.volume in ("persistentVolumeClaim", "ephemeral") and has_lists:
            message = "only the cluster shows whether the claim's volume is a hostPath"
            yield Unknown(placed.field, message)


def _about_host_path(placed: Placed, case: Case) -> str:
    source = placed.mount["source"]
    if not placed.is_whole:
        return (
            f"subPathExpr has a variable with no known value, so all of {shorten(source)} is judged"
        )
    if source.startswith("/dev/") and not case.host.device(source):
        return (
            f"only a node shows what {shorten(source)} is; it is judged as a directory, "
            "so if it is a device, set its type to CharDevice or BlockDevice"
        )
    return f"only a node shows what {shorten(source)} is and holds; it is judged by name"


def _of_devices(container: Container, case: Case) -> Iterator[Unknown]:
    own, settings = container.field, case.settings
    resources, is_filtering = own["resources"], settings["devices.on-violation"] != "keep"
    for name, amount in container.plugin_resources.items():
        yield Unknown(amount, f"only a node shows what its plugin for {shorten(name)} adds")
    for claim in resources["claims"].items():
        yield Unknown(claim, "only a node shows what the claim's driver adds")
    if is_filtering and not settings["devices.keep-allocated"]:
        for disk in own["volumeDevices"].items():
            yield Unknown(disk, "only a node shows which disk this is")
    if is_filtering and container.is_privileged:
        yield Unknown(container.context["privileged"], "only a node shows all its devices")
    if settings["devices.add"]:
        yield Unknown(own, "only a node shows whether it has the devices of devices.add")


def _of_security_modules(container: Container, case: Case) -> Iterator[Unknown]:
    """A node that lacks the module leaves the profile or the label out, and so admits the pod."""
    found = {finding.rule_id for finding in case.found.violations + case.found.warnings}
    if "gates.apparmor-profile" in found:
        yield Unknown(container.apparmor.field, "only a node shows whether it has AppArmor")
    if "gates.selinux-type" in found:
        yield Unknown(
            container.setting("seLinuxOptions"), "only a node shows whether it has SELinux"
        )


def _of_annotations(pod: Pod, case: Case, needs: PolicyNeeds) -> Iterator[Unknown]:
    acted_on = runtime_annotations({"annotations": dict.fromkeys(pod.annotations, "")})
    prefixes = tuple(case.settings["cdi.annotation-prefixes"])
    for name, field in pod.annotations.items():
        if name in needs.annotations or name in acted_on or name.startswith(prefixes):
            taken = "does" if name in needs.annotations else "does not"
            message = f"only a node shows whether its engine passes this on; here it {taken}"
            yield Unknown(field, message)


def _of_name(pod: Pod, needs: PolicyNeeds) -> Iterator[Unknown]:
    known = pod.workload.known_name
    for pattern in sorted(needs.pod_patterns) if pod.workload.made_up_name else ():
        fixed = re.split(r"[*?[]", pattern)[0]
        is_always_met = pattern.endswith("*") and matches(pattern, known)
        rest = fixed.removeprefix(known)
        if fixed.startswith(known) and not is_always_met and (not rest or _MADE_UP.fullmatch(rest)):
            message = f'a rule names the pods "{pattern}"; this one is taken to be {pod.name}'
            yield Unknown(pod.workload.top["metadata"]["name"], message)

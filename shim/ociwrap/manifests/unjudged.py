"""What a manifest leaves open, of all that the steps and the rules depend on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ociwrap.base.errors import shorten
from ociwrap.base.globs import is_pattern, matches, matches_any
from ociwrap.decision.manifest import Manifest, NodeFact
from ociwrap.host.host import Host
from ociwrap.manifests.bundles import POD_IDS, ModelBundle
from ociwrap.manifests.fields import Field
from ociwrap.manifests.mounts import Placed
from ociwrap.manifests.pod import Container, Pod
from ociwrap.policy.select import needs_namespace_labels
from ociwrap.policy.types import Policy

_CLAIMS = ("persistentVolumeClaim", "ephemeral")
# Kubernetes makes names up from digits and consonants.
_MADE_UP = re.compile(r"[0-9b-df-hj-np-tv-xz-]+")


class Unknown(NamedTuple):
    field: Field
    message: str


class RuleNeeds:
    """What a policy's rules want to know of a pod, found once for all workloads."""

    def __init__(self, policy: Policy) -> None:
        conditions = [one for rule in policy["rules"] for one in (rule["match"], rule["unless"])]
        self.pod_patterns = {pattern for one in conditions for pattern in one.get("pod", ())}
        names = (name.partition(".") for one in conditions for name in one)
        self.annotations = {name for table, _, name in names if table == "annotations"}
        self.has_labels = needs_namespace_labels(policy)


def manifest_of(bundle: ModelBundle) -> Manifest:
    volumes = {
        f"mounts[{index}]": placed.volume
        for index, placed in enumerate(bundle.mounts)
        if placed.mount["source"] != "/dev/null"
    }
    return Manifest(
        variables=bundle.container.variables if bundle.container else {},
        annotations=dict.fromkeys(bundle.pod.annotations, ""),
        host_paths={path for path, kind in volumes.items() if kind == "hostPath"},
        claims={path for path, kind in volumes.items() if kind in _CLAIMS},
    )


def unknowns(
    bundle: ModelBundle, manifest: Manifest, rules: RuleNeeds, node: Host
) -> Iterator[Unknown]:
    yield from _of_ids(bundle, manifest.needed_ids)
    if container := bundle.container:
        yield from _of_variables(container, manifest)
        yield from _of_volumes(bundle, manifest.needed_sources, node)
        yield from _of_node(container, manifest.needed_facts)
    else:
        yield from _of_annotations(bundle.pod, manifest.needed_annotations, rules)
        yield from _of_name(bundle.pod, rules)
        yield from (Unknown(*point) for point in bundle.pod.workload.open_points)


def leaves_a_match_open(pod: Pod, policy: Policy) -> bool:
    """Test whether a node could choose other rules. CRI-O passes labels on as annotations too."""
    in_reach = [
        rule
        for rule in policy["rules"]
        if matches_any(rule["match"].get("namespace", ["*"]), pod.namespace)
    ]
    rules = RuleNeeds(policy | {"rules": in_reach})
    names = {*pod.annotations, *pod.workload.pod["metadata"]["labels"].members()}
    return not rules.annotations.isdisjoint(names) or any(_of_name(pod, rules))


def _of_ids(bundle: ModelBundle, least: dict[str, int]) -> Iterator[Unknown]:
    pod, container, user = bundle.pod, bundle.container, bundle.spec["process"]["user"]
    least_uid, least_gid = least.get("uid", 0), least.get("gid", 0)
    if pod.has_own_users:
        if max(least_uid, least_gid) > POD_IDS:
            yield Unknown(pod.spec["hostUsers"], "only a node shows which of its ids a pod gets")
        return
    if not container:
        return
    if "uid" not in user:
        # With runAsNonRoot, the kubelet itself turns root away.
        lowest_uid = 1 if container.setting("runAsNonRoot").flag() else 0
        if least_uid > lowest_uid:
            message = "only the image shows its user, which gates.min-uid judges; set runAsUser"
            yield Unknown(container.setting("runAsUser"), message)
    merging = pod.context["supplementalGroupsPolicy"]
    if least_gid and ("gid" not in user or merging.choice("Merge", "Strict") != "Strict"):
        message = "only the image shows its user's groups, which gates.min-gid judges; "
        message += "set runAsGroup, and supplementalGroupsPolicy to Strict"
        yield Unknown(merging if "gid" in user else container.setting("runAsGroup"), message)


def _of_variables(container: Container, manifest: Manifest) -> Iterator[Unknown]:
    given = manifest.variables
    names = [name for name in manifest.needed_variables if name not in given]
    names += [name for name in manifest.needed_values if given.get(name) is None]
    names += [one for one in manifest.needed_patterns if is_pattern(one) or one not in given]
    if names:
        listed = shorten(", ".join(dict.fromkeys(names)))
        message = f"the image, a ConfigMap or a Secret may set {listed}"
        yield Unknown(container.field["env"], message)


def _of_volumes(bundle: ModelBundle, needed: set[str], node: Host) -> Iterator[Unknown]:
    for index, placed in enumerate(bundle.mounts):
        if f"mounts[{index}]" in needed:
            yield Unknown(placed.field, _about_source(placed, node))


def _about_source(placed: Placed, node: Host) -> str:
    if placed.volume in _CLAIMS:
        return "only the cluster shows whether the claim's volume is a hostPath"
    source = placed.mount["source"]
    if not placed.is_whole:
        return (
            f"subPathExpr has a variable with no known value, so all of {shorten(source)} is judged"
        )
    if source.startswith("/dev/") and not node.device(source):
        return (
            f"only a node shows what {shorten(source)} is; it is judged as a directory, "
            "so if it is a device, set its type to CharDevice or BlockDevice"
        )
    return f"only a node shows what {shorten(source)} is and holds; it is judged by name"


def _of_node(container: Container, needed: set[NodeFact]) -> Iterator[Unknown]:
    """A plugin or a claim's driver can add anything to a bundle, so every step depends on those."""
    own = container.field
    for name, amount in container.plugin_resources.items():
        yield Unknown(amount, f"only a node shows what its plugin for {shorten(name)} adds")
    for claim in own["resources"]["claims"].items():
        yield Unknown(claim, "only a node shows what the claim's driver adds")
    if "claimed disks" in needed:
        for disk in own["volumeDevices"].items():
            yield Unknown(disk, "only a node shows which disk this is")
    if "all devices" in needed and container.is_privileged:
        yield Unknown(container.context["privileged"], "only a node shows all its devices")
    if "added devices" in needed:
        yield Unknown(own, "only a node shows whether it has the devices of devices.add")
    if "AppArmor" in needed:
        yield Unknown(container.apparmor.field, "only a node shows whether it has AppArmor")
    if "SELinux" in needed:
        options = container.setting("seLinuxOptions")
        yield Unknown(options, "only a node shows whether it has SELinux")


def _of_annotations(pod: Pod, needed: set[str], rules: RuleNeeds) -> Iterator[Unknown]:
    for name, field in pod.annotations.items():
        if name in rules.annotations or name in needed:
            taken = "does" if name in rules.annotations else "does not"
            message = f"only a node shows whether its engine passes this on; here it {taken}"
            yield Unknown(field, message)


def _of_name(pod: Pod, rules: RuleNeeds) -> Iterator[Unknown]:
    known = pod.workload.known_name
    for pattern in sorted(rules.pod_patterns) if pod.workload.made_up_name else ():
        fixed = re.split(r"[*?[]", pattern)[0]
        is_always_met = pattern.endswith("*") and matches(pattern, known)
        rest = fixed.removeprefix(known)
        could_be_made_up = pod.workload.is_custom or not rest or _MADE_UP.fullmatch(rest)
        if fixed.startswith(known) and not is_always_met and could_be_made_up:
            message = f'a rule names the pods "{pattern}"; this one is taken to be {pod.name}'
            yield Unknown(pod.workload.top["metadata"]["name"], message)

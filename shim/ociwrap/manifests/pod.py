"""A pod and its containers, with the defaults that the API server and the kubelet fill in."""

from dataclasses import dataclass
from functools import cached_property

from ociwrap.manifests.fields import Field
from ociwrap.manifests.workloads import Workload

_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_PROFILE_TYPES = ("RuntimeDefault", "Localhost", "Unconfined")
_IF_A_PATCH = ". If this is a patch, pass the output of kustomize build instead"
_LISTS = ("initContainers", "containers", "ephemeralContainers")


@dataclass(frozen=True)
class Profile:
    """A seccomp or AppArmor profile as it is asked for. With no type, none is."""

    type: str
    name: str
    field: Field


class Pod:
    def __init__(self, workload: Workload, namespace: str) -> None:
        self.workload, self.namespace = workload, namespace
        self.name = workload.known_name + workload.made_up_name
        self.spec = spec = workload.pod["spec"].required()
        self.context = spec["securityContext"]
        self.annotations = workload.pod["metadata"]["annotations"].members()
        self.has_host_network = bool(spec["hostNetwork"].flag())
        self.has_host_pids = bool(spec["hostPID"].flag())
        self.has_host_ipc = bool(spec["hostIPC"].flag())
        self.has_own_users = spec["hostUsers"].flag() is False
        self.volumes = {one["name"].required().text(): one for one in spec["volumes"].items()}
        if not workload.is_custom:
            spec["containers"].required(_IF_A_PATCH)
        self.containers = [Container(self, one) for name in _LISTS for one in spec[name].items()]
        named: dict[str, Container] = {}
        for container in self.containers:
            if named.setdefault(container.name, container) is not container:
                raise container.field["name"].fault("is another container's too; rename one")

    @cached_property
    def privilege(self) -> Field | None:
        """Find what makes the sandbox privileged. An ephemeral container comes too late."""
        found = (c for c in self.containers if c.is_privileged and not c.is_ephemeral)
        return next((container.context["privileged"] for container in found), None)

    @cached_property
    def claim_templates(self) -> set[str]:
        """Name the volumes that a StatefulSet adds to its pods."""
        if self.workload.is_custom:  # its template has them among its volumes
            return set()
        templates = self.workload.top["spec"]["volumeClaimTemplates"].items()
        return {template["metadata"]["name"].text() for template in templates}

    @cached_property
    def groups(self) -> dict[int, Field]:
        """List the groups that every process of the pod gets, each with its field."""
        fields = self.context["fsGroup"], *self.context["supplementalGroups"].items()
        return {gid: field for field in fields if (gid := field.id()) is not None}

    @cached_property
    def hostname(self) -> str:
        name = self.spec["hostnameOverride"].text() or self.spec["hostname"].text() or self.name
        return name[:63].rstrip("-.")


class Container:
    def __init__(self, pod: Pod, field: Field) -> None:
        self.pod, self.field = pod, field
        self.name = field["name"].required().text()
        if not pod.workload.is_custom:
            field["image"].required(_IF_A_PATCH)
        self.image = field["image"].text()  # empty if an operator gives it
        self.context = field["securityContext"]
        self.is_ephemeral = "ephemeralContainers[" in field.path
        self.is_privileged = bool(self.context["privileged"].flag())

    @cached_property
    def plugin_resources(self) -> dict[str, Field]:
        """Find the extended resources that it asks for, which device plugins serve."""
        resources = self.field["resources"]
        asked = resources["requests"].members() | resources["limits"].members()
        return {name: amount for name, amount in asked.items() if "/" in name and amount.quantity()}

    def setting(self, name: str) -> Field:
        """Find a field of the security context that the pod may set for all its containers."""
        own, shared = self.context[name], self.pod.context[name]
        return shared if shared and not own else own

    @cached_property
    def variables(self) -> dict[str, str | None]:
        """List the variables that the manifest names. One whose value is elsewhere has None."""
        return {
            one["name"].required().text(): None if one["valueFrom"] else one["value"].text()
            for one in self.field["env"].items()
        }

    def limit(self, resource: str) -> Field:
        """A container with no limit of its own gets the whole pod's."""
        own = self.field["resources"]["limits"][resource]
        shared = self.pod.spec["resources"]["limits"][resource]
        return shared if shared and not own.quantity(1000) else own

    @cached_property
    def seccomp(self) -> Profile:
        return _profile(self.setting("seccompProfile"))

    @cached_property
    def apparmor(self) -> Profile:
        annotation = self.pod.annotations.get(_APPARMOR_ANNOTATION + self.name)
        if self.context["appArmorProfile"] or not (annotation and annotation.text()):
            return _profile(self.setting("appArmorProfile"))
        kind, _, name = annotation.text().partition("/")
        types = dict(zip(("runtime", "localhost", "unconfined"), _PROFILE_TYPES, strict=True))
        if kind not in types:
            raise annotation.fault("must be runtime/default, localhost/NAME or unconfined")
        return Profile(types[kind], name, annotation)


def _profile(field: Field) -> Profile:
    kind = field["type"].required().choice(*_PROFILE_TYPES) if field else ""
    name = field["localhostProfile"].required().text() if kind == "Localhost" else ""
    return Profile(kind, name, field)

"""Who a container is. No other module reads an engine's annotations.

Each engine writes its own keys last, but lets a pod's author write the other engine's. So where
both are there, the real ones cannot be told from the forged ones, and they must agree.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Final, Literal

    from ociwrap.oci.types import Spec

    Fact = Literal["namespace", "pod", "container", "image"]
    Claim = dict[Fact | Literal["role", "sandbox id", "pod uid"], str]

FACTS: tuple[Fact, ...] = ("namespace", "pod", "container", "image")
# A sandbox belongs to all of its pod's containers, so it has neither of these.
CONTAINER_FACTS: Final = ("container", "image")

# Name only annotations that a pod's author cannot set under that engine.
CONTAINERD_PREFIX = "io.kubernetes.cri."
_CONTAINERD: Claim = {
    "namespace": CONTAINERD_PREFIX + "sandbox-namespace",
    "pod": CONTAINERD_PREFIX + "sandbox-name",
    "container": CONTAINERD_PREFIX + "container-name",
    "image": CONTAINERD_PREFIX + "image-name",
    "role": CONTAINERD_PREFIX + "container-type",
    "sandbox id": CONTAINERD_PREFIX + "sandbox-id",
    "pod uid": CONTAINERD_PREFIX + "sandbox-uid",
}
# On a sandbox the author can set the last two. It has no image to match, and no volume to bind.
_CRI_O: Claim = {
    "namespace": "io.kubernetes.pod.namespace",
    "pod": "io.kubernetes.pod.name",
    "container": "io.kubernetes.container.name",
    "pod uid": "io.kubernetes.pod.uid",
    "image": "io.kubernetes.cri-o.ImageName",
    "sandbox id": "io.kubernetes.cri-o.SandboxID",
}
_CRI_O_DEVICES = ("devices.crio.io", "io.kubernetes.cri-o.Devices")  # HOST[:INSIDE][:MODE],...
_CRI_O_SANDBOX = "POD"  # no container has this name, since Kubernetes allows no capitals
_NAMES = frozenset((*_CONTAINERD.values(), *_CRI_O.values()))


class Subject:
    """A container's identity. Outside Kubernetes it has no facts, only annotations."""

    def __init__(self, annotations: dict[str, str], claim: Claim, conflict: str = "") -> None:
        self.annotations = annotations
        self.conflict = conflict  # how two engines' keys disagree, in which case it has no facts
        self.is_sandbox = claim.get("role") == "sandbox"
        known = (f for f in FACTS if f in claim and not (self.is_sandbox and f in CONTAINER_FACTS))
        self.facts: dict[Fact, str] = {fact: claim[fact] for fact in known}
        self.namespace = claim.get("namespace")
        self.sandbox_id = claim.get("sandbox id", "")
        self.pod_uid = claim.get("pod uid", "")
        self.namespace_labels: Mapping[str, str] | None = None  # None while they are not known

    @property
    def has_judged_sandbox(self) -> bool:
        """Whether its pod's sandbox came first. CRI-O makes most sandboxes without a runtime."""
        is_in_pod = bool(self.namespace) and not self.is_sandbox
        return is_in_pod and not self.is_cri_os

    @property
    def is_cri_os(self) -> bool:
        return bool(self.namespace and self.annotations.get(_CRI_O["namespace"]))

    @property
    def authors_devices(self) -> set[str]:
        """List the device nodes that the pod's author asked CRI-O for, by their paths inside."""
        texts = (self.annotations.get(name, "") for name in _CRI_O_DEVICES)
        words = (word for text in texts for word in text.replace(",", ":").split(":"))
        return {word for word in words if word.startswith("/")}

    def sandbox_config(self, bundle: str) -> str | None:
        """Say where CRI-O keeps the config of the pod's sandbox, even of one that never ran."""
        containers, _, _ = bundle.removesuffix("/userdata").rpartition("/")
        is_known = bundle.endswith("/userdata") and self.sandbox_id.isalnum()
        return f"{containers}/{self.sandbox_id}/userdata/config.json" if is_known else None

    def spellings(self, fact: Fact) -> list[str]:
        """List the texts by which a rule may name a fact. Engines shorten an image's name."""
        text = self.facts.get(fact)
        return [] if text is None else [text, *_full_names(text)] if fact == "image" else [text]


def identify(annotations: dict[str, str], kubernetes: bool = True) -> Subject:
    """Say who a container is. Without `kubernetes`, no engine's annotations are believed."""
    if not kubernetes:
        return Subject(annotations, {})
    containerd, cri_o = _read(annotations, _CONTAINERD), _read(annotations, _CRI_O)
    if "container" in cri_o:
        cri_o["role"] = "sandbox" if cri_o["container"] == _CRI_O_SANDBOX else "container"
    for part, text in containerd.items():
        if cri_o.get(part, text) != text:
            conflict = (
                f'containerd\'s annotations give the {part} as "{shorten(text)}", '
                f'and CRI-O\'s as "{shorten(cri_o[part])}"'
            )
            return Subject(annotations, {}, conflict)
    return Subject(annotations, containerd | cri_o)


def _read(annotations: dict[str, str], names: Claim) -> Claim:
    if not annotations.get(names["namespace"]):
        return {}
    return {part: annotations[name] for part, name in names.items() if name in annotations}


def as_containerd_says(claim: Claim) -> dict[str, str]:
    """Write the annotations by which containerd would make this claim."""
    return {_CONTAINERD[part]: text for part, text in claim.items()}


def in_namespace(annotations: dict[str, str], namespace: str) -> dict[str, str]:
    """Move a container to another namespace, in the words of whichever engine made it."""
    names = [engine["namespace"] for engine in (_CONTAINERD, _CRI_O)]
    used = [name for name in names if name in annotations] or names[:1]
    return annotations | dict.fromkeys(used, namespace)


def is_identity_annotation(name: str) -> bool:
    return name in _NAMES


def may_be_dockers(spec: Spec) -> bool:
    """Test that there is no sign of a pod, nor of podman, buildah or CRI-O."""
    annotations = spec.get("annotations") or {}
    if "io.container.manager" in annotations or not _NAMES.isdisjoint(annotations):
        return False
    return not any(
        mount["destination"] == "/run/.containerenv" for mount in spec.get("mounts") or ()
    )


def _full_names(image: str) -> list[str]:
    """Spell an image's name out: "nginx" is docker.io/library/nginx:latest."""
    is_id = image.startswith("sha256:") or (
        len(image) == 64 and not image.strip("0123456789abcdef")
    )
    if is_id or not image:
        return []
    named, at, digest = image.partition("@")
    registry, has_more, path = named.partition("/")
    is_host = (
        "." in registry
        or ":" in registry
        or registry == "localhost"
        or registry != registry.lower()
    )
    if not (has_more and is_host):
        registry, path = "docker.io", named
    if registry in ("docker.io", "index.docker.io"):
        registry, path = "docker.io", path if "/" in path else f"library/{path}"
    if digest:  # containerd 1 reports it without the tag, which has no say
        return [
            f"{registry}/{path}{at}{digest}",
            f"{registry}/{path.partition(':')[0]}{at}{digest}",
        ]
    return [f"{registry}/{path}" + ("" if ":" in path else ":latest")]

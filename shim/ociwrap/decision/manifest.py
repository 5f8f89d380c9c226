"""What the steps know and say when the spec is only the model of a manifest."""

from dataclasses import dataclass, field
from typing import Literal

NodeFact = Literal["claimed disks", "all devices", "added devices", "AppArmor", "SELinux"]


@dataclass
class Manifest:
    """A step adds what it depends on. If the manifest leaves that open, it is "not judged"."""

    variables: dict[str, str | None]  # one whose value is elsewhere has None
    annotations: dict[str, str]  # the pod's, any of which an engine may pass on
    host_paths: set[str]  # the mounts of such volumes, by their paths in the spec
    claims: set[str]

    needed_ids: dict[str, int] = field(default_factory=dict)  # the least "uid" and "gid"
    needed_variables: list[str] = field(default_factory=list)  # whether each is set
    needed_values: list[str] = field(default_factory=list)
    needed_patterns: list[str] = field(default_factory=list)  # which variables match each
    needed_sources: set[str] = field(default_factory=set)  # of the host paths and the claims
    needed_annotations: set[str] = field(default_factory=set)
    needed_facts: set[NodeFact] = field(default_factory=set)

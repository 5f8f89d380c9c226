"""EKS on Amazon Linux 2023, where nodeadm writes containerd's config from NodeConfigs at boot."""

import json
from pathlib import Path

import yaml

from ociwrap.base.errors import Failure
from ociwrap.install.changes import read_text
from ociwrap.install.containerd.files import DEFAULT, OLD_SECTION, ContainerdDropIn, Files
from ociwrap.install.containerd.plain import USE_THE_AGENT, USUAL_CONFIG, Plain, Route
from ociwrap.install.own_files import HEADER, STEM, DropIn
from ociwrap.install.toml_config import value_at

_NODE_CONFIG = Path("/etc/eks/nodeadm.d", f"{STEM}.yaml")
_CACHE = Path("/run/eks/nodeadm/config.json")  # all the NodeConfigs, merged
_PROGRAM = Path("/usr/bin/nodeadm")
_TOML = "spec", "containerd", "config"
_START = """\
apiVersion: node.eks.aws/v1alpha1
kind: NodeConfig
spec:
  containerd:
    config: |
"""


class _NodeConfig(ContainerdDropIn):
    def _toml_in(self, text: str) -> str:
        try:
            return str(value_at(yaml.safe_load(text) or {}, _TOML) or "")
        except (yaml.YAMLError, AttributeError):
            raise Failure(f"{self.path} is not a NodeConfig; remove it") from None

    def _text_with(self, toml: str, old: str) -> str | None:
        lines = (f"      {line}".rstrip() + "\n" for line in toml.splitlines())
        return HEADER + _START + "".join(lines) if toml else None


class Eks(Plain):
    name = "nodeadm"
    generates_config = True

    @classmethod
    def owns(cls, config: Path) -> bool:
        return config == USUAL_CONFIG and (_NODE_CONFIG.parent.is_dir() or _PROGRAM.exists())

    @property
    def sources(self) -> list[Path]:
        return [_NODE_CONFIG]

    def own_places(self, files: Files) -> list[DropIn]:
        return [*super().own_places(files), _node_config(files)]

    def route(self, files: Files, name: str) -> Route:
        if _NODE_CONFIG.parent.is_dir():
            return Route([_node_config(files)], [self.config])
        cause = (
            f"this nodeadm reads no {_NODE_CONFIG.parent}, and writes {self.config} at each boot"
        )
        return Route(shared=[self.config], lapse=f"{cause}; {USE_THE_AGENT}")


def _node_config(files: Files) -> DropIn:
    """Write as the user data does: one name of version 3 makes nodeadm drop all those of 2."""
    try:
        theirs = value_at(json.loads(read_text(_CACHE) or "{}"), _TOML)
    except (ValueError, AttributeError):
        raise Failure(f"{_CACHE} is not nodeadm's JSON; restart the node") from None
    is_of_version_2 = theirs and "io.containerd.cri.v1." not in theirs
    keys = OLD_SECTION if is_of_version_2 else files.section_keys(files.main)
    return _NodeConfig(_NODE_CONFIG, keys, DEFAULT)

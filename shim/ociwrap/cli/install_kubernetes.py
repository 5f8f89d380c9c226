"""`ociwrap install kubernetes`: prints manifests, and changes nothing itself."""

import argparse
import json

import yaml

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.fleet.manifests import Rollout, daemon_set, manifests, policy_text
from ociwrap.fleet.options import node_label


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Write text of several lines as a block, so that `kubectl edit` shows a policy well."""
        return self.represent_scalar("tag:yaml.org,2002:str", data, "|" if "\n" in data else None)

    def ignore_aliases(self, data: object) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def as_yaml(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, explicit_start=True)


def run(options: argparse.Namespace, verb: str) -> int:
    if not options.image:
        raise Failure("name the image with --image; 'make dist' builds it, for you to push")
    handler = options.handler or "ociwrap"
    flags = [f"--handler={handler}", f"--prefix={options.prefix}"]
    for name in ("restart-command", "config", "containerd"):
        if value := getattr(options, name.replace("-", "_")):
            flags.append(f"--{name}={value}")
    if verb == "uninstall":
        flags.append("--uninstall")
    elif options.replace and not options.handler:
        raise Failure("--replace needs --handler here, since the nodes' defaults may differ")
    else:
        flags += ["--default"] * options.default + ["--replace"] * options.replace
        flags += [f"--pod-annotations={glob}" for glob in options.pod_annotations]
        flags += [f"--taint={node_label(handler)}"] * options.taint
    rollout = Rollout(handler, options.image, str(options.prefix), flags)
    if verb == "install":
        objects = manifests(rollout, policy_text(options.policy or "default"), options.require_in)
    else:
        objects = [daemon_set(rollout)]
    if options.format == "json":
        print(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    else:
        print(as_yaml(objects), end="")
    return 0

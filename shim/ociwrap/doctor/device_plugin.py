"""`doctor`: whether what NVIDIA's device plugin allocates will reach a pod."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil
import yaml

from ociwrap.base.files import MIB
from ociwrap.base.flags import go_flags
from ociwrap.decision.findings import Remedy
from ociwrap.doctor.diagnosis import Diagnosis, ok, warning
from ociwrap.host.host import Unreadable
from ociwrap.host.image import ImageRoot
from ociwrap.host.machine import Machine
from ociwrap.install.containerd import config as containerd
from ociwrap.install.engines import PodEngine
from ociwrap.install.program import policy_of
from ociwrap.install.toml_config import value_at
from ociwrap.nvidia.driver import has_module
from ociwrap.policy.loader import BrokenPolicy, load_policy
from ociwrap.policy.types import Policy
from ociwrap.steps.devices.requests import split_names

# The kubelet keeps to this directory, whatever its root.
SOCKETS = Path("/var/lib/kubelet/device-plugins")
_DRA_DRIVER = Path("/var/lib/kubelet/plugins/gpu.nvidia.com")  # which needs no plugin
_CHECK = "device-plugin"
Channel = Literal[
    "nvidia.visible-devices-envvar-when-unprivileged",
    "nvidia.visible-devices-as-volume-mounts",
    "devices.keep-allocated",
]
_CHANNELS: dict[str, Channel] = {
    "envvar": "nvidia.visible-devices-envvar-when-unprivileged",
    "volume-mounts": "nvidia.visible-devices-as-volume-mounts",
}
_EXTRAS = ("gds", "mofed", "gdrcopy")
_SAFE_STRATEGY = "run the plugin with DEVICE_LIST_STRATEGY=volume-mounts"


@dataclass(frozen=True)
class Plugin:
    strategies: list[str]
    extras: list[str]


def check_device_plugin(engine: PodEngine) -> Iterator[Diagnosis]:
    """Judge by the default handler, since tenants seldom name a RuntimeClass."""
    plugin, handler = running_plugin(), engine.default_handler
    if not plugin:
        yield from _note_absence(engine)
        return
    if handler not in engine.own_handlers:
        # NVIDIA's runtime gives the driver too, and CDI files have a check of their own.
        if "nvidia" not in handler and not any(s.startswith("cdi-") for s in plugin.strategies):
            message = f"a GPU pod that names no RuntimeClass gets no driver from {handler}"
            yield warning(_CHECK, message, f"ociwrap install {engine.name} --default")
        return
    with suppress(BrokenPolicy):  # which has a check of its own
        policy = load_policy(policy_of(engine.own_handlers[handler])).compile()
        yield from judge_plugin(plugin, policy, _obstacle_to_cdi(engine))


def _note_absence(engine: PodEngine) -> Iterator[Diagnosis]:
    """A plugin that the policy refuses, or gives no driver, never gets as far as its socket."""
    program = engine.own_handlers.get(engine.default_handler)
    with suppress(BrokenPolicy, OSError, Unreadable):
        if program and (SOCKETS / "kubelet.sock").exists() and not _DRA_DRIVER.exists():
            settings = load_policy(policy_of(program)).compile()["settings"]
            if has_module(Machine("/"), settings):
                message = "this node has NVIDIA's driver, and no device plugin serves its GPUs"
                yield warning(_CHECK, message, "start it; if it fails, 'ociwrap audit' says why")


def judge_plugin(plugin: Plugin, policy: Policy, no_cdi: Diagnosis | None) -> Iterator[Diagnosis]:
    """`no_cdi` says why the engine applies no CDI device, if it does not."""
    faults = [_fault_of(strategy, policy, no_cdi) for strategy in plugin.strategies]
    if all(faults):
        yield from dict.fromkeys(filter(None, faults))
    else:
        yield ok(_CHECK, f"the policy honours the strategy {plugin.strategies[faults.index(None)]}")
    # A rule that trusts the variable is for NVIDIA's own pods.
    for_tenants = (r["values"] for r in policy["rules"] if not r["values"].get(_CHANNELS["envvar"]))
    listed = [values.get("nvidia.allow-extras", ()) for values in for_tenants]
    allowed = set(policy["settings"]["nvidia.allow-extras"]).union(*listed)
    ignored = [extra for extra in plugin.extras if extra not in allowed]
    if ignored and _CHANNELS.keys() & plugin.strategies:
        message = (
            f"the plugin asks for {', '.join(ignored)}, which {policy['name']} allows no tenant"
        )
        yield warning(
            _CHECK,
            message,
            f"above the first [[rule]], add {Remedy('nvidia.allow-extras', ignored)}",
        )


def _fault_of(strategy: str, policy: Policy, no_cdi: Diagnosis | None) -> Diagnosis | None:
    if strategy not in _CHANNELS and no_cdi:
        return no_cdi
    key = _CHANNELS.get(strategy, "devices.keep-allocated")
    if policy["settings"][key]:
        return None
    message = f"{policy['name']} ignores the plugin's strategy {strategy}, so pods get no GPU"
    # To trust the variable would give every GPU to any CUDA image.
    remedy = (
        _SAFE_STRATEGY
        if strategy == "envvar"
        else f"above the first [[rule]], set {Remedy(key, True)}"
    )
    return warning(_CHECK, message, remedy)


def _obstacle_to_cdi(engine: PodEngine) -> Diagnosis | None:
    if not isinstance(engine, containerd.Config) or engine.applies_cdi:
        return None
    message = "the plugin allocates by CDI, which is off in containerd, so pods get no GPU"
    return warning(_CHECK, message, f"set enable_cdi = true (from 1.7), or {_SAFE_STRATEGY}")


def running_plugin() -> Plugin | None:
    """Find the plugin by the socket that it serves, which no tenant can imitate."""
    for path in sorted(SOCKETS.glob("nvidia-*.sock")):
        with suppress(OSError, psutil.Error), socket.socket(socket.AF_UNIX) as client:
            client.settimeout(2)
            client.connect(str(path))
            peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            if pid := struct.unpack("3i", peer)[0]:
                return _read_plugin(psutil.Process(pid))
    return None


def _read_plugin(process: psutil.Process) -> Plugin:
    """A flag beats a variable, and that the config file."""
    flags, variables = go_flags(process.cmdline()[1:]), process.environ()

    def given(flag: str) -> list[str]:
        variable = variables.get(flag.upper().replace("-", "_"))
        return flags.get(flag) or ([variable] if variable else [])

    config: Any = {}
    if path := given("config-file"):
        with suppress(yaml.YAMLError):
            config = yaml.safe_load(
                ImageRoot(f"/proc/{process.pid}/root").read(path[-1], MIB) or ""
            )

    config = config if isinstance(config, dict) else {}

    def is_on(extra: str) -> bool:
        words = given(f"{extra}-enabled")
        if words:  # a flag with no value is true
            return words[-1].lower() not in ("false", "f", "0")
        return value_at(config, ("flags", f"{extra}Enabled")) is True

    in_file = value_at(config, ("flags", "plugin", "deviceListStrategy")) or "envvar"
    listed = given("device-list-strategy") or (in_file if isinstance(in_file, list) else [in_file])
    return Plugin(split_names(",".join(map(str, listed))), list(filter(is_on, _EXTRAS)))

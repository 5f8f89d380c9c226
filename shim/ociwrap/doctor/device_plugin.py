"""`doctor`: whether what NVIDIA's device plugin allocates will reach a pod."""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

import psutil
import yaml

from ociwrap.base.errors import Failure
from ociwrap.base.files import MIB
from ociwrap.base.flags import go_flags
from ociwrap.decision.findings import Remedy
from ociwrap.doctor.allocations import check_allocations
from ociwrap.doctor.diagnosis import Diagnosis, ok, warning
from ociwrap.doctor.pod_resources import kubelets_root
from ociwrap.host.allocations import PLUGINS
from ociwrap.host.host import Unreadable
from ociwrap.host.image import ImageRoot
from ociwrap.host.machine import Machine
from ociwrap.install.containerd import config as containerd
from ociwrap.install.engines import PodEngine
from ociwrap.install.program import policy_of
from ociwrap.install.toml_config import value_at
from ociwrap.nvidia.driver import has_module
from ociwrap.policy.loader import BrokenPolicy, load_policy
from ociwrap.policy.settings import KeyName
from ociwrap.policy.types import Policy
from ociwrap.steps.devices.requests import split_names

SOCKETS = Path(PLUGINS)
_CHECK = "device-plugin"
_TRUST_VARIABLE: Final = "nvidia.visible-devices-envvar-when-unprivileged"
_REQUIRE: Final = "nvidia.require-allocation"
_EXTRAS = ("gds", "mofed", "gdrcopy")


@dataclass(frozen=True)
class Plugin:
    strategies: list[str]
    extras: list[str]


def check_device_plugin(engine: PodEngine) -> Iterator[Diagnosis]:
    """Judge by the default handler, since tenants seldom name a RuntimeClass."""
    plugin, handler = running_plugin(), engine.default_handler
    if handler not in engine.own_handlers:
        # NVIDIA's runtime gives the driver too, and CDI files have a check of their own.
        if plugin and "nvidia" not in handler and not any(map(_is_cdi, plugin.strategies)):
            message = f"a GPU pod that names no RuntimeClass gets no driver from {handler}"
            yield warning(_CHECK, message, f"ociwrap install {engine.name} --default")
        return
    with suppress(BrokenPolicy, OSError, Unreadable):  # each has a check of its own
        policy = load_policy(policy_of(engine.own_handlers[handler])).compile()
        if plugin:
            yield from judge_plugin(plugin, policy, _obstacle_to_cdi(engine))
        if not (plugin or _has_another_gpu_plugin()):
            yield from _note_absence(policy)
        elif policy["settings"][_REQUIRE]:
            yield check_allocations(Machine("/"))


def _has_another_gpu_plugin() -> bool:
    return any(not path.name.startswith("nvidia-") for path in SOCKETS.glob("*[gG][pP][uU]*.sock"))


def _note_absence(policy: Policy) -> Iterator[Diagnosis]:
    """A plugin that the policy refuses, or gives no driver, never gets as far as its socket."""
    needs_plugin = (SOCKETS / "kubelet.sock").exists() and not _has_dra_driver()
    if needs_plugin and has_module(Machine("/"), policy["settings"]):
        message = "this node has NVIDIA's driver, and no device plugin serves its GPUs"
        yield warning(_CHECK, message, "start it; if it fails, 'ociwrap audit' says why")


def _has_dra_driver() -> bool:
    """It takes the plugin's place. Its files outlive it, so only a socket that answers counts."""
    with suppress(Failure):
        return any(map(_server_of, kubelets_root().glob("plugins_registry/gpu.nvidia.com*.sock")))
    return False


def judge_plugin(plugin: Plugin, policy: Policy, no_cdi: Diagnosis | None) -> Iterator[Diagnosis]:
    """`no_cdi` says why the engine applies no CDI device, if it does not."""
    settings = policy["settings"]
    faults = [_fault_of(strategy, policy, no_cdi) for strategy in plugin.strategies]
    if all(faults):
        yield from dict.fromkeys(filter(None, faults))
    else:
        yield ok(_CHECK, f"the policy honours the strategy {plugin.strategies[faults.index(None)]}")
    if settings[_REQUIRE] and settings[_TRUST_VARIABLE]:
        message = f"under {policy['name']}, any pod can take every GPU by a variable"
        yield warning(_CHECK, message, f"move {_TRUST_VARIABLE} to a rule; tenants do not need it")
    if not (settings[_REQUIRE] and settings["devices.keep-allocated"]):
        yield from _judge_extras(plugin, policy)


def _judge_extras(plugin: Plugin, policy: Policy) -> Iterator[Diagnosis]:
    # A rule that trusts the variable is for NVIDIA's own pods.
    for_tenants = (r["values"] for r in policy["rules"] if not r["values"].get(_TRUST_VARIABLE))
    listed = [values.get("nvidia.allow-extras", ()) for values in for_tenants]
    allowed = set(policy["settings"]["nvidia.allow-extras"]).union(*listed)
    ignored = [extra for extra in plugin.extras if extra not in allowed]
    if ignored and not all(map(_is_cdi, plugin.strategies)):
        extras, remedy = ", ".join(ignored), Remedy("nvidia.allow-extras", ignored)
        message = f"the plugin asks for {extras}, which {policy['name']} allows no tenant"
        yield warning(_CHECK, message, f"above the first [[rule]], add {remedy}")


def _is_cdi(strategy: str) -> bool:
    return strategy.startswith("cdi-")


def _fault_of(strategy: str, policy: Policy, no_cdi: Diagnosis | None) -> Diagnosis | None:
    if _is_cdi(strategy) and no_cdi:
        return no_cdi
    needed: list[KeyName] = ["devices.keep-allocated"]
    if strategy == "volume-mounts":
        needed = ["nvidia.visible-devices-as-volume-mounts"]
    elif strategy == "envvar":
        needed = [] if policy["settings"][_TRUST_VARIABLE] else [_REQUIRE, *needed]
    lines = [str(Remedy(key, True)) for key in needed if not policy["settings"][key]]
    if not lines:
        return None
    message = f"{policy['name']} ignores the plugin's strategy {strategy}, so pods get no GPU"
    return warning(_CHECK, message, f"above the first [[rule]], set {' and '.join(lines)}")


def _obstacle_to_cdi(engine: PodEngine) -> Diagnosis | None:
    if not isinstance(engine, containerd.Config) or engine.applies_cdi:
        return None
    message = "the plugin allocates by CDI, which is off in containerd, so pods get no GPU"
    remedy = "set enable_cdi = true (from 1.7), or run the plugin with DEVICE_LIST_STRATEGY=envvar"
    return warning(_CHECK, message, remedy)


def running_plugin() -> Plugin | None:
    """Find the plugin by the socket that it serves, which no tenant can imitate."""
    for path in sorted(SOCKETS.glob("nvidia-*.sock")):
        with suppress(OSError, psutil.Error):
            if pid := _server_of(path):
                return _read_plugin(psutil.Process(pid))
    return None


def _server_of(path: Path) -> int:
    """Return the pid of the process that listens on a socket, or 0."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.settimeout(2)
        client.connect(str(path))
        peer = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        return int(struct.unpack("3i", peer)[0])
    return 0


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

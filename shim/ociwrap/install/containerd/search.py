"""Finds the containerds on this machine, and among them the one that the kubelet uses."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from ociwrap.base.errors import Failure
from ociwrap.install.containerd import k3s, microk8s
from ociwrap.install.containerd.eks import Eks
from ociwrap.install.containerd.engine import Containerd
from ociwrap.install.containerd.gke import Gke
from ociwrap.install.containerd.k0s import K0s
from ociwrap.install.containerd.plain import USUAL_CONFIG, Plain
from ociwrap.install.daemons import Daemon, running
from ociwrap.install.kubelet import running_kubelet

_DOCKERS_OWN = "docker/containerd/containerd.toml"  # dockerd writes it, with the CRI off
_DISTRIBUTIONS = (k3s.K3s, K0s, microk8s.Microk8s, Eks, Gke, Plain)


def all_containerds() -> list[Containerd]:
    """List those that run, and then those that are installed in a usual place."""
    found = [_running(daemon) for daemon in running("containerd")]
    found = [one for one in found if not one.config.match(_DOCKERS_OWN)]
    is_any_running = bool(found)
    usual = (config for kind in _DISTRIBUTIONS for config in kind.usual_configs)
    for config in dict.fromkeys(usual):
        if not any(_is_same(one.config, config) for one in found):
            one = _stopped(config)
            # k3s also unpacks its containerd where it is told to use another.
            is_new = one.distribution.is_bundled and not is_any_running
            if one.program and (config.exists() or config == USUAL_CONFIG or is_new):
                found.append(one)
    return found


def is_only_dockers_running() -> bool:
    configs = [_running(daemon).config for daemon in running("containerd")]
    return bool(configs) and all(config.match(_DOCKERS_OWN) for config in configs)


def find_containerd(config: Path | None = None, program: str | None = None) -> Containerd:
    """Find the one with this config or this program, or else the kubelet's."""
    if program:
        if not (path := shutil.which(program)):
            raise Failure(f"--containerd: {program} is not a program; give its whole path")
        program = os.path.abspath(path)
    found = all_containerds()
    if config:
        config = _generated_from(config)
        matching = [one for one in found if _is_same(one.config, config)]
        others = tuple(one.config for one in found if one.daemon)
        chosen = matching[0] if matching else _stopped(config)
        chosen = replace(chosen, running_with=others)
    else:
        matching = [one for one in found if program and _is_same(one.program, program)]
        chosen = _kubelets(matching or found) or _stopped(USUAL_CONFIG)
    return replace(chosen, program=program) if program else chosen


def _kubelets(found: list[Containerd]) -> Containerd | None:
    kubelet, live = running_kubelet(), [one for one in found if one.daemon]
    if built_in := [one for one in live if one.distribution.has_built_in_kubelet]:
        live = built_in
    elif kubelet and (serving := [one for one in live if one.socket == kubelet.socket]):
        return serving[0]
    elif kubelet and kubelet.socket.is_socket() and "containerd" not in str(kubelet.socket):
        remedy = "for CRI-O use 'crio' in place of 'containerd', or else name its --config"
        raise Failure(f"the kubelet uses {kubelet.socket}, where no containerd listens; {remedy}")
    # One that came with Kubernetes goes before one that may have come with Docker.
    bundled = [one for one in found if one.distribution.is_bundled]
    candidates = [one for one in live if one in bundled] or bundled or live or found
    if candidates[1:]:
        candidates = [one for one in candidates if not one.is_cri_disabled] or candidates[:1]
    if candidates[1:]:
        configs = " and ".join(str(one.config) for one in candidates)
        raise Failure(f"the kubelet may use any of {configs}; start it, or name one with --config")
    return candidates[0] if candidates else None


def _running(daemon: Daemon) -> Containerd:
    config = daemon.path("config", "c") or k3s.config_beside(daemon.program) or USUAL_CONFIG
    # k3s is one program, which goes by the name that it is called by.
    link = str(Path(daemon.program).with_name("containerd"))
    program = link if _is_same(link, daemon.program) else daemon.program
    return Containerd(_distribution_of(config), program, daemon)


def _stopped(config: Path) -> Containerd:
    distribution = _distribution_of(config)
    return Containerd(distribution, distribution.program())


def _distribution_of(config: Path) -> Plain:
    return next(kind for kind in _DISTRIBUTIONS if kind.owns(config))(config)


def _generated_from(named: Path) -> Path:
    """Take a template for the config that is made from it."""
    if named.suffix == ".tmpl" and k3s.K3s.owns(named.with_name("config.toml")):
        return named.with_name("config.toml")
    return named.with_name("containerd.toml") if named.name == microk8s.TEMPLATE else named


def _is_same(path: Path | str | None, other: Path | str) -> bool:
    return path is not None and os.path.realpath(path) == os.path.realpath(other)

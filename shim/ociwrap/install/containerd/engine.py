"""One containerd on this machine, and what its own program says of its config."""

import os
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tomlkit

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.install.containerd.files import OLD_SECTION, SECTIONS
from ociwrap.install.containerd.plain import Plain
from ociwrap.install.containerd.spelling import as_spelt_in
from ociwrap.install.daemons import Daemon, Rejection, ask, search_path, version_of
from ociwrap.install.kubelet import CONTAINERD_SOCKET
from ociwrap.install.toml_config import parse, value_at

USUAL_STATE = Path("/run/containerd")
_ADDRESSES = ("grpc", "address"), ("plugins", "io.containerd.server.v1.grpc", "address")
_SANDBOX_IMAGE = "plugins", "io.containerd.cri.v1.images", "pinned_images", "sandbox"
_OLD_SANDBOX_IMAGE = *OLD_SECTION[:2], "sandbox_image"


@dataclass
class Containerd:
    distribution: Plain
    program: str | None
    daemon: Daemon | None = None
    running_with: tuple[Path, ...] = ()  # the configs of others that run, if this one was named

    @property
    def config(self) -> Path:
        return self.distribution.config

    @property
    def directory(self) -> Path:
        return self.daemon.directory if self.daemon else Path("/")  # as under systemd

    @property
    def search_path(self) -> str:
        """Return the PATH of its handlers. A distribution puts its own runc first."""
        first = (
            f"{Path(self.program).parent}:" if self.program and self.distribution.is_bundled else ""
        )
        return first + search_path(self.daemon)

    def dump(self, config: Path) -> Json:
        if not self.program:
            cause = f"the containerd that reads {self.config} was not found"
            raise Failure(f"{cause}; name it with --containerd PROGRAM")
        named = str(config) if config.exists() else os.devnull  # the daemon does without it too
        command = [self.program, "--config", named, "config"]
        dumped = parse(ask([*command, "dump"], self.directory), Path(self.program))
        if "plugins" not in dumped:
            raise Failure(f"{self.program} is not containerd; name that with --containerd PROGRAM")
        if dumped["version"] == 3 and self._is_2_0:
            # Before 2.0.6, `dump` leaves out the old table, though the daemon reads it.
            return parse(ask([*command, "migrate"], self.directory), Path(self.program))
        return dumped

    @cached_property
    def _is_2_0(self) -> bool:
        return version_of(str(self.program)) == (2, 0)

    def dump_copies(self, texts: dict[Path, str | None]) -> Json:
        """Ask what these files would mean, in this order, without touching the real ones."""
        with tempfile.TemporaryDirectory() as directory:
            copies = [Path(directory, f"{index}.toml") for index in range(len(texts))]
            for (file, text), copy in zip(texts.items(), copies, strict=True):
                imports = list(map(str, copies[1:])) if copy == copies[0] else []
                table = parse(text, file)
                [key] = as_spelt_in(table, ("imports",))
                copy.write_text(tomlkit.dumps(table | {key: imports}), "utf-8")
            return self.dump(copies[0])

    @cached_property
    def reported(self) -> Json:
        """Return its config, as it was when first asked for."""
        try:
            return self.dump(self.config)
        except Rejection as said:
            raise Failure(f"containerd rejects {self.config}: {said}; repair it first") from None

    @property
    def is_cri_disabled(self) -> bool:
        names = {"cri", *(section[1] for section in SECTIONS)}
        return not names.isdisjoint(self.reported.get("disabled_plugins", ()))

    @cached_property
    def sandbox_image(self) -> str:
        if self.reported["version"] == 2:
            return str(value_at(self.reported, _OLD_SANDBOX_IMAGE))
        # containerd 2 takes an empty name for its own default.
        stated = value_at(self.reported, _SANDBOX_IMAGE)
        return str(stated or value_at(self.dump(Path(os.devnull)), _SANDBOX_IMAGE))

    @property
    def socket(self) -> Path:
        flag = self.daemon and self.daemon.path("address", "a")
        stated = filter(None, (value_at(self.reported, keys) for keys in _ADDRESSES))
        return Path(flag or next(stated, CONTAINERD_SOCKET)).resolve()

    @property
    def state(self) -> Path:
        if flag := self.daemon and self.daemon.path("state"):
            return flag
        stated = Path(self.reported.get("state") or USUAL_STATE)
        return self.distribution.state or stated if stated == USUAL_STATE else stated


def bundles_in(state: Path, namespace: str = "*") -> list[Path]:
    configs = state.glob(f"io.containerd.runtime.v2.task/{namespace}/*/config.json")
    return sorted(path.parent for path in configs)

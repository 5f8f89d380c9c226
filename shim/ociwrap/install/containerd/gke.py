"""GKE, which writes containerd's config at each boot, and takes no handler from a file."""

import dataclasses
from pathlib import Path

from ociwrap.install.containerd.files import Files
from ociwrap.install.containerd.plain import USE_THE_AGENT, USUAL_CONFIG, Plain, Route

_PROGRAMS = Path("/home/kubernetes/bin")


class Gke(Plain):
    name = "GKE"
    generates_config = True

    @classmethod
    def owns(cls, config: Path) -> bool:
        return config == USUAL_CONFIG and _PROGRAMS.is_dir()

    def route(self, files: Files, name: str) -> Route:
        lapse = f"GKE writes {self.config} at each boot; {USE_THE_AGENT}"
        return dataclasses.replace(super().route(files, name), lapse=lapse)

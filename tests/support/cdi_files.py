"""CDI files: short ones, and one in the shape that NVIDIA's generator writes."""

import json
from pathlib import Path

import yaml

from tests.support.specs import Json
from tests.support.stand_in_driver import GPUS, MAJOR, UVM_MAJOR, VERSION, StandInDriver

KIND = "example.org/card"


def document(edits: Json, name: str = "a", **fields: object) -> Json:
    devices = [{"name": name, "containerEdits": edits}]
    return {"cdiVersion": "1.1.0", "kind": KIND, "devices": devices, **fields}


def write(path: Path, content: Json | str) -> Path:
    dump = json.dumps if path.suffix == ".json" else yaml.safe_dump
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else dump(content))
    return path


def nvidia_hook(*arguments: str) -> Json:
    program = "/usr/bin/nvidia-cdi-hook"
    return {"hookName": "createContainer", "path": program, "args": ["nvidia-cdi-hook", *arguments]}


def nvidia_document(driver: StandInDriver, folder: str = "/usr/lib/other-distribution") -> Json:
    def node(name: str, major: int, minor: int) -> Json:
        path = f"/dev/{name}"
        return {"path": path, "hostPath": f"{driver.root}{path}", "major": major, "minor": minor}

    def mount(source: Path, directory: str) -> Json:
        paths = {"hostPath": str(source), "containerPath": f"{directory}/{source.name}"}
        return paths | {"options": ["ro", "nosuid", "nodev", "rbind", "rprivate"]}

    nodes = [node(f"nvidia{gpu.minor}", MAJOR, gpu.minor) for gpu in GPUS]
    by_name = {str(index): [one] for index, one in enumerate(nodes)} | {"all": nodes}
    libraries = sorted(driver.libraries.glob(f"*.so.{VERSION}"))
    return {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": [
            {"name": n, "containerEdits": {"deviceNodes": own}} for n, own in by_name.items()
        ],
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": [node("nvidiactl", MAJOR, 255), node("nvidia-uvm", UVM_MAJOR, 0)],
            "mounts": [
                mount(driver.root / "usr/bin/nvidia-smi", "/usr/bin"),
                *(mount(path, folder) for path in libraries),
            ],
            "hooks": [
                nvidia_hook("create-symlinks", "--link", f"libcuda.so.1::{folder}/libcuda.so"),
                nvidia_hook("enable-cuda-compat", f"--host-driver-version={VERSION}"),
                nvidia_hook("update-ldcache", "--folder", folder),
                nvidia_hook("disable-device-node-modification"),
            ],
        },
    }

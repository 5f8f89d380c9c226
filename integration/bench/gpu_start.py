"""The time that a GPU adds to a real container's start, with runc's mounts and any hooks."""

import shutil
import statistics
import subprocess
from pathlib import Path

from integration.bench.large_driver import build_large_driver
from integration.bench.timing import report
from integration.lab import distributions
from integration.lab.components import RUNTIMES, need
from integration.lab.container import Container
from integration.lab.images import build_rootfs
from integration.lab.lab import open_lab
from tests.support import cdi_files, specs
from tests.support.programs import OCIWRAP
from tests.support.stand_in_driver import CUDA_VERSION, MULTIARCH

_ROUNDS = 25
_TIMED = 'start=$EPOCHREALTIME; "$@"; echo " $start $EPOCHREALTIME"'


def compare(peer: Path) -> None:
    """The peer gets a CDI file like its generator's. Its own discovery would need a real NVML."""
    with open_lab() as lab:
        runc, driver = need(RUNTIMES["conda-runc"]), build_large_driver(lab.work / "driver")
        image = build_rootfs(lab.work / "image")
        distributions.make("debian", image)
        container = Container(lab, runc, image)
        container.set_policy(f'extends = "nvidia"\ncdi.spec-dirs = []\n{driver.policy}')
        specs.with_env(container.spec, "NVIDIA_VISIBLE_DEVICES=0")

        document = cdi_files.nvidia_document(driver, f"/{MULTIARCH}")
        for hook in document["containerEdits"]["hooks"]:
            hook["path"] = str(need(peer.with_name("nvidia-cdi-hook")))
        cdi_files.write(lab.work / "cdi/nvidia.yaml", document)
        config = lab.work / "peer.toml"
        config.write_text(
            f'[nvidia-container-runtime]\nruntimes = ["{runc}"]\nmode = "cdi"\n'
            f'modes.cdi.spec-dirs = ["{lab.work}/cdi"]\n'
        )
        env = container.env | {"NVIDIA_CTK_CONFIG_FILE_PATH": str(config)}

        def milliseconds(program: Path) -> float:
            shutil.rmtree(container.rootfs)
            subprocess.run(["cp", "-a", image, container.rootfs], check=True)
            container.write("loads; exec sleep 60")
            create = container.command(
                "create", "--bundle", container.bundle, container.id, program=program
            )
            start, end = map(
                float, lab.output("bash", "-ec", _TIMED, "-", *create, env=env).split()
            )
            container.call("start", container.id, program=runc).check_returncode()
            loaded = container.exec("loads 2>&1 || true", program=runc) == [str(CUDA_VERSION)]
            if loaded == (program == runc):
                raise RuntimeError(f"the driver is not as expected under {program}")
            container.call("delete", "--force", container.id, program=runc).check_returncode()
            return (end - start) * 1000

        rounds = [
            [milliseconds(program) for program in (runc, OCIWRAP, peer)] for _ in range(_ROUNDS + 1)
        ]
    bare, ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    detail = f"{ours - bare:.0f} ms against {theirs - bare:.0f}"
    report(
        "added to a GPU container's start",
        (ours - bare) / (theirs - bare),
        "of the peer's",
        0.8,
        detail,
    )

import subprocess
import sys

from integration.lab.components import RUNTIMES, need, need_root
from tests.support.programs import PROJECT


def demo(*prefix):
    need(RUNTIMES["debian-runc"])
    command = [*prefix, sys.executable, "-m", "integration.demo"]
    return subprocess.run(
        command, cwd=PROJECT, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def test_the_demo_looks_inside():
    need_root()
    rows = [line.split() for line in demo().splitlines()]
    assert ["forbidden", "/dev/kmsg", "/dev/kmsg", "gone"] in rows
    assert ["default", "TZ", "unset", "UTC"] in rows


def test_without_root_the_demo_says_what_it_left_out():
    output = demo("unshare", "--user", "--map-user=1000", "--map-group=1000")
    assert "ADMITTED" in output and "Left out: running the bundle" in output


def test_the_gpu_check_fails_where_cuda_does_not_work(driver):
    """The stand-in has an nvidia-smi, and a libcuda with no GPU behind it."""
    need_root()
    command = sys.executable, "-m", "integration.gpu_check", driver.policy
    result = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
    assert "stand-in nvidia-smi" in result.stdout, result.stderr
    assert result.returncode == 1 and result.stdout.endswith("cuInit: missing -1\n\nFAILED: CUDA\n")

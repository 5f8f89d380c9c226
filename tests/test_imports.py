"""Start-up time is mostly imports, so what `create` loads is pinned here."""

import subprocess
import sys

from tests.support import specs
from tests.support.wrapper import recorded

# Compiled into the interpreter, or tiny.
LIBRARY = {
    "__future__",
    "_blake2",
    "_json",
    "_stat",
    "_struct",
    "errno",
    "gc",
    "marshal",
    "posix",
    "time",
}
ALWAYS = {
    "ociwrap",
    *("bundle", "cache", "call", "capabilities", "decision", "devices", "entry", "errors", "files"),
    *("globs", "host", "judge", "lean", "preloaded", "records", "runtime", "step_order"),
    *("policy", "policy.current", "policy.select"),
    *("spec", "spec.access", "spec.reader", "spec.schema"),
    *("steps", "steps.device_filter", "steps.device_mounts", "steps.device_scope"),
    *("steps.namespaces", "steps.privilege"),
    *("verbs", "verbs.create", "verbs.outcome"),
}
FOR_A_GPU = {
    *("_cffi_backend", "_native", "audit", "cgroups", "native", "units"),
    *("image", "image.ld_cache", "image.loader", "image.root"),
    *("nvidia", "nvidia.contents", "nvidia.driver", "nvidia.hook_names", "nvidia.installation"),
    *("nvidia.kernel", "nvidia.nvml", "nvidia.request"),
    *("steps.device_links", "steps.driver_files", "steps.driver_nodes", "steps.gpus"),
    *("steps.granting", "steps.image_loader", "steps.requests"),
}


def imported(wrapper, spec):
    """Replays, with -X importtime, the very call that the launcher makes."""
    wrapper.set_spec(spec)
    (wrapper.bundle / "rootfs").mkdir()
    for _ in range(2):  # the first may change the driver's tree, by making its nodes
        recorded(wrapper.create())
    [cache] = wrapper.state.glob("policies/*.cache")
    env = wrapper.env | {
        "OCIWRAP_POLICY_STEM": str(cache.with_suffix("")),
        "OCIWRAP_RECORDS": str(wrapper.state / "containers" / "replay"),
    }

    def modules(*arguments):
        command = [sys.executable, "-I", "-S", "-Xutf8", "-Ximporttime", *arguments]
        result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
        assert arguments[0] == "-c" or result.stdout.endswith(f"x{wrapper.runtime}\0")
        names = (line.rpartition("|")[2].strip() for line in result.stderr.splitlines())
        return {name.removeprefix("ociwrap.") for name in names}

    script = wrapper.program.with_name("_ociwrap_python")
    return modules(script, "create", f"bundle={wrapper.bundle}", "--", "c2") - modules("-c", "pass")


def test_an_ordinary_pod(wrapper):
    assert imported(wrapper, specs.pod()) - LIBRARY == ALWAYS


def test_a_pod_with_a_gpu(wrapper, driver):
    wrapper.set_policy(driver.policy)
    assert (
        imported(wrapper, specs.with_gpu_marker(specs.pod(), "0")) - LIBRARY == ALWAYS | FOR_A_GPU
    )

"""`spec --check` on a whole cluster's pods, as `kubectl get pods -A -o yaml` prints them."""

import json
import subprocess
import sys
from pathlib import Path

import yaml

from integration.bench.timing import Command, build_peak_meter, medians, report
from tests.support import specs
from tests.support.programs import OCIWRAP

_FEW, _MANY = 500, 5000


def _write_pods(path: Path, count: int) -> None:
    """Each is a captured pod with its status, under a name of its own."""
    item = yaml.safe_dump([json.loads((specs.DATA / "listed-pod.json").read_text())])
    items = (item.replace("name: listed\n", f"name: listed-{n}\n") for n in range(count))
    path.write_text(f"apiVersion: v1\nitems:\n{''.join(items)}kind: List\n")


def compare(work: Path) -> None:
    meter, commands, peaks = build_peak_meter(work), {}, {}
    for count in (1, _FEW, _MANY):
        _write_pods(path := work / f"{count}.yaml", count)
        check = [OCIWRAP, "spec", "--check", "--policy=pss-restricted", "--format=json", path]
        quietly: list[object] = ["/bin/sh", "-c", 'exec "$@" >/dev/null', "-", *check]
        commands[str(count)] = Command(quietly)
        peaks[count] = int(subprocess.check_output(list(map(str, [meter, *quietly])))) * 1024 / 1e6
    times = medians(commands, 3)
    python = medians({"": Command([sys.executable, "-I", "-S", "-c", "pass"])}, 100)[""]

    each = times[str(_MANY)] / _MANY
    detail = f"{each:.2f} ms against {python:.1f}"
    report(f"each of {_MANY} pods from YAML", each / python, "of a bare Python", 0.5, detail)
    some, many = (times[str(count)] - times["1"] for count in (_FEW, _MANY))
    detail = f"{many:.0f} ms against {some:.0f}"
    report(f"{_MANY} pods against {_FEW}", many / some, "times the work", 10, detail)
    detail = f"{peaks[_MANY]:.0f} MB against {peaks[_FEW]:.0f}"
    report(f"{_MANY} pods against {_FEW}", peaks[_MANY] / peaks[_FEW], "times the peak", 10, detail)

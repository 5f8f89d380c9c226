"""Runs the installed ociwrap with a policy and a state directory of its own."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

from tests.support import specs
from tests.support.programs import OCIWRAP


def recorded(result):
    """What recorder.c printed, by kind."""
    assert (result.returncode, result.stderr) == (0, "")
    found = defaultdict(list)
    for field in result.stdout.split("\0")[:-1]:
        kind, _, value = field.partition(" ")
        found[kind].append(value)
    return found


def handed(result, flag):
    """The JSON in the file that the runtime was told to read."""
    arguments = recorded(result)["argv"]
    return json.loads(Path(arguments[arguments.index(flag) + 1]).read_text())


def refusal(result, status=1):
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    [line] = result.stderr.splitlines()
    assert line.startswith("ociwrap: ")
    return line.removeprefix("ociwrap: ")


class Wrapper:
    def __init__(self, directory, runtime):
        self.directory = directory
        self.runtime = runtime
        self.program = OCIWRAP
        self.server = None
        self.policy = directory / "policy.toml"
        self.state = directory / "state"
        self.log = directory / "log.json"
        self.root = directory / "root"
        self.env = {"OCIWRAP_POLICY": str(self.policy), "OCIWRAP_STATE_DIR": str(self.state)}
        self.bundle = specs.write_bundle(directory / "bundle", specs.plain())
        self.config = self.bundle / "config.json"
        self.set_policy("")

    def set_policy(self, text):
        self.policy.write_text(f'runtime = "{self.runtime}"\n{text}')

    def set_spec(self, spec):
        specs.write_bundle(self.bundle, spec)

    @property
    def spec(self):
        return json.loads(self.config.read_text())

    @property
    def log_records(self):
        return list(map(json.loads, self.log.read_text().splitlines())) if self.log.exists() else []

    @property
    def audit_records(self):
        path = self.state / "audit.jsonl"
        return list(map(json.loads, path.read_text().splitlines())) if path.exists() else []

    def __call__(self, *arguments, **options):
        options = {"env": self.env, "cwd": self.directory, "input": "", "timeout": 60, **options}
        command = [self.program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def as_containerd(self, *arguments, **options):
        flags = "--root", self.root, "--log", self.log, "--log-format", "json"
        return self(*flags, *arguments, **options)

    def create(self, container_id="c1", **options):
        return self.as_containerd("create", "--bundle", self.bundle, container_id, **options)

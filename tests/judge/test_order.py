"""What neither mypy nor import-linter can see of the steps."""

import ast
import json

import pytest

from ociwrap.judge import order
from ociwrap.judge.run import read_config
from ociwrap.policy.keys import KEYS
from tests.support import specs
from tests.support.programs import PROJECT

PACKAGE = PROJECT / "shim/ociwrap"
MODULES = {
    str(path.relative_to(PACKAGE)): ast.parse(path.read_text())
    for package in ("decision", "steps", "nvidia", "judge")
    for path in sorted(PACKAGE.glob(f"{package}/**/*.py"))
}


def steps_of(tree):
    """A step is a public function that takes one Case and returns nothing."""
    return [
        node.name
        for node in tree.body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
        if (ast.unparse(node.args), ast.unparse(node.returns)) == ("case: Case", "None")
    ]


def names_in(node):
    return {getattr(one, "id", None) or getattr(one, "attr", None) for one in ast.walk(node)}


def test_every_step_is_in_the_order():
    nodes = ast.walk(MODULES["judge/order.py"])
    yields = [node for node in nodes if isinstance(node, ast.Yield | ast.YieldFrom)]
    ordered = set().union(*map(names_in, yields), {"ensure_reset"})  # which two steps call
    forgotten = [
        step for tree in MODULES.values() for step in steps_of(tree) if step not in ordered
    ]
    assert forgotten == [], "these would never run; yield them in judge/order.py"


def test_every_phase_belongs_to_a_verb():
    statements = MODULES["judge/order.py"].body
    phases = {
        n.name
        for n in statements
        if isinstance(n, ast.FunctionDef) and "Steps" in names_in(n.returns)
    }
    listed = [n for n in statements if isinstance(n, ast.Assign) and "AUDIT" not in n.targets[0].id]
    nested = [n for n in ast.walk(MODULES["judge/order.py"]) if isinstance(n, ast.YieldFrom)]
    assert len(phases) > 10
    assert phases - set().union(*map(names_in, listed + nested)) == set()


@pytest.mark.parametrize("name", [n for n in MODULES if n.startswith("steps/") and "__" not in n])
def test_each_module_under_steps_holds_a_step(name):
    assert steps_of(MODULES[name])


def test_the_steps_of_exec_read_just_the_keys_that_hold_there(load, stand_in_host):
    class Watched(dict):
        def __getitem__(self, key):
            read.add(key)
            return super().__getitem__(key)

    policy = load("""
        force = { env.A = "1", unset-env = "B" }
        gates = { min-uid = 1, privilege-escalation = false }
    """)
    case = read_config(json.dumps(specs.pod()).encode(), "", policy, stand_in_host())
    case.asked.verb, case.spec = "exec", {"process": case.spec["process"]}
    del case.spec["process"]["oomScoreAdj"]  # or its default is not read
    steps, read = [step for phase in order.EXEC for step in phase(case)], set()
    case.settings = Watched(case.settings)
    for profile in ("own", None):  # each has its own gate
        case.spec["process"]["apparmorProfile"] = profile
        for step in steps:
            step(case)
    assert read == {name for name, key in KEYS.items() if key.at_exec}


def test_no_step_opens_a_file_itself():
    assert [name for name, tree in MODULES.items() if "open" in names_in(tree)] == [], "ask Host"

"""Judging a pod whose namespace's labels are not known, so that nothing is refused for a guess."""

from collections.abc import Callable
from typing import NamedTuple

from ociwrap.base.errors import summarise
from ociwrap.decision.case import Case
from ociwrap.oci.subject import Subject
from ociwrap.policy.select import LABEL, select
from ociwrap.policy.types import Policy, Rule

_SHOWN = 3


class Assumption(NamedTuple):
    policy: Policy  # with no rule left whose labels are open
    open_rules: list[str]
    taken: list[str]  # those of them that are taken to hold

    def describe(self, namespace: str) -> str:
        quoted = summarise([f'"{name}"' for name in self.open_rules], _SHOWN)
        rules = f"the rule {quoted}" if len(self.open_rules) == 1 else f"the rules {quoted}"
        return (
            f"only the cluster shows the labels of the namespace {namespace}, which decide on "
            f"{rules}; it is judged under the most lenient of them; "
            "give the Namespace, or --namespace-label"
        )


def kindest_assumption(
    policy: Policy, subject: Subject, judge: Callable[[Policy], Case]
) -> Assumption:
    """Take those open rules to hold under which the least is refused.

    All combinations are too many. So it adds each rule that helps, and then tries all together.
    """
    selection = select(policy, subject)
    certain, open_rules = set(selection.matched_rules), selection.open_rules
    names = certain.union(open_rules)
    rules = [
        rule if rule["name"] in certain else _as_if_met(rule)
        for rule in policy["rules"]
        if rule["name"] in names
    ]

    def assuming(taken: list[str]) -> Assumption:
        kept = certain.union(taken)
        narrowed: Policy = policy | {"rules": [rule for rule in rules if rule["name"] in kept]}
        return Assumption(narrowed, open_rules, taken)

    best = assuming([])
    if not open_rules:
        return best
    fewest = len(judge(best.policy).found.violations)
    # Tenants' rules are often alike, and then one stands for the rest.
    unlike = {repr((rule["reset"], rule["values"])): rule["name"] for rule in reversed(rules)
              if rule["name"] not in certain}  # fmt: skip
    for added in (*([name] for name in reversed(unlike.values())), open_rules):
        if not fewest:
            break
        tried = assuming(list(dict.fromkeys(best.taken + added)))
        if (refusals := len(judge(tried.policy).found.violations)) < fewest:
            best, fewest = tried, refusals
    return best


def _as_if_met(rule: Rule) -> Rule:
    """Other conditions stay, since a rule for some containers reaches a sandbox only in part."""
    match = {name: one for name, one in rule["match"].items() if not name.startswith(LABEL)}
    may_be_excepted = any(name.startswith(LABEL) for name in rule["unless"])
    return rule | {"match": match, "unless": {} if may_be_excepted else rule["unless"]}

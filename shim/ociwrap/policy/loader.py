"""Follows `extends` from a policy down to the built-in default, and lays the files together."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast, get_args

from ociwrap.base.errors import Failure
from ociwrap.base.lean import digest
from ociwrap.base.spelling import nearest
from ociwrap.policy.document import Document, Texts
from ociwrap.policy.keys import KEYS
from ociwrap.policy.layers import Layer, PolicyFile, RuleLayer
from ociwrap.policy.names import BUILT_INS, choose_policy, locate
from ociwrap.policy.resource_values import conflicts
from ociwrap.policy.select import resource_options, with_change
from ociwrap.policy.settings import Settings
from ociwrap.policy.types import Policy, ResourceTable, Rule, Trust


class BrokenPolicy(Failure):
    def __init__(self, faults: list[str]) -> None:
        self.faults = faults
        more = f" (and {len(faults) - 1} more; run 'ociwrap policy check')" if faults[1:] else ""
        super().__init__(f"broken policy: {faults[0]}{more}")


@dataclass
class LoadedPolicy:
    """A policy's files, which know where each value was written, unlike the compiled form."""

    name: str
    files: list[PolicyFile]  # the base first

    @property
    def rules(self) -> list[RuleLayer]:
        """List the rules. One with the name of an inherited rule takes that rule's place."""
        return list({rule.name: rule for file in self.files for rule in file.rules}.values())

    def compile(self) -> Policy:
        settings = cast(Settings, {name: key.empty() for name, key in KEYS.items()})
        for file in self.files:
            settings = with_change(settings, file.layer.change())
        return {
            "name": self.name,
            "hash": digest("".join(file.document.source["digest"] for file in self.files).encode()),
            "sources": [file.document.source for file in self.files],
            "settings": settings,
            "rules": [_compile_rule(rule) for rule in self.rules],
            "trusted": list(dict.fromkeys(self._trusted())),
        }

    @property
    def layers(self) -> list[Layer]:
        return [*(file.layer for file in self.files), *self.rules]

    def _trusted(self) -> Iterator[tuple[Trust, str]]:
        for file in self.files:
            if file.document.name not in BUILT_INS:  # those are part of the installation
                yield "file", file.document.source["path"]
        for entry in (entry for layer in self.layers for entry in layer.entries):
            kind, path = KEYS[entry.key].trusts, entry.value
            if path and kind == "hook":  # the program of a startContainer hook is the image's
                path = path["stage"] != "startContainer" and path["path"]
            elif path and kind == "source":
                path = path["source"]
            if kind and path and path.startswith("/"):
                yield kind, path


def _compile_rule(rule: RuleLayer) -> Rule:
    change = rule.change()
    keys = (*change["reset"], *change["values"])
    sandbox = {key: reach for key in keys if (reach := KEYS[key].sandbox)}
    return Rule(**change, name=rule.name, match=rule.match, unless=rule.unless, sandbox=sandbox)


def load_policy(name: str, texts: Texts | None = None) -> LoadedPolicy:
    """Load a policy by built-in name or absolute path. Raises BrokenPolicy with every fault."""
    chain: list[PolicyFile] = []
    faults: list[str] = []
    wanted, asked_at = name, ""
    while True:
        try:
            document = Document(wanted, texts=texts)
        except OSError as error:
            faults.append(f"{asked_at}cannot read {wanted}: {error.strerror}; {_remedy(wanted)}")
            break
        except Failure as failure:
            faults.append(str(failure))
            break
        if any(document.identity == file.document.identity for file in chain):
            cause = f"{wanted} leads back to this file; end the chain at a built-in"
            faults.append(asked_at + cause)
            break
        file = PolicyFile(document)
        chain.append(file)
        in_order = sorted(file.faults, key=lambda fault: fault[0].line)
        faults += [f"{place}: {cause}" for place, cause in in_order]
        if not file.extends:
            break
        if file.extends not in BUILT_INS:
            asked_at = f"{file.layer.place.child('extends')}: extends: "
        wanted = locate(file.extends, wanted.rpartition("/")[0] or "/")
    loaded = LoadedPolicy(name, chain[::-1])
    faults += _resource_conflicts(loaded)
    if faults:
        raise BrokenPolicy(faults)
    return loaded


def load_chosen_policy(named: str | None) -> LoadedPolicy:
    """Load the policy that a command was given, or else the one in force."""
    return load_policy(choose_policy(named)[0])


def _resource_conflicts(loaded: LoadedPolicy) -> Iterator[str]:
    """Yield the conflicts among resource options, in the merged files and under each rule."""
    base = loaded.compile()["settings"]
    files = [file.layer for file in loaded.files]
    cases: list[tuple[Settings, list[Layer]]] = [(base, files)]
    for rule in loaded.rules:
        cases.append((with_change(base, rule.change()), [rule]))
    for settings, layers in cases:
        for table in get_args(ResourceTable):
            for options, cause in conflicts(resource_options(settings, table)):
                keys = [f"{table}.{option}" for option in options]
                if entries := [e for layer in layers for e in layer.entries if e.key in keys]:
                    yield f"{entries[-1].place}: {table}: {cause}"


def _remedy(path: str) -> str:
    if guess := nearest(path.rpartition("/")[2].removesuffix(".toml"), BUILT_INS):
        return f'did you mean the built-in "{guess}"?'
    return f"name a readable policy file, or one of {', '.join(BUILT_INS)}"

"""The path by which an engine is to call ociwrap, and how that path names a policy."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ociwrap.base.call import archive_prefix, variable
from ociwrap.base.errors import Failure
from ociwrap.base.lean import dump_json
from ociwrap.install.changes import Changes, read_text
from ociwrap.policy.loader import load_policy
from ociwrap.policy.names import BUILT_INS, CONFIG_DIRECTORY, is_policy_of, locate
from ociwrap.policy.types import Policy

MAIN_POLICY = f"{CONFIG_DIRECTORY}/policy.toml"
_STUB = "# Written by 'ociwrap install'.\n"
_LONGEST_NAME = 63 - len("ociwrap-")  # a RuntimeClass's handler is a DNS label


def launcher() -> Path:
    return Path(variable("OCIWRAP_LAUNCHER") or "ociwrap")


def stable_program() -> Path:
    """Return the path for engines to call: for the archive, a link that outlives the release."""
    prefix = archive_prefix()
    if prefix is not None and (link := Path(f"{prefix}/bin/ociwrap")).exists():
        return link
    return launcher()


def is_ociwrap(program: object) -> bool:
    return isinstance(program, str) and bool(re.fullmatch("ociwrap(-.+)?", Path(program).name))


def policy_of(program: str, reach: Callable[[str], Path] = Path) -> str:
    """Name the policy that ociwrap would choose when it is called by this path."""
    name = Path(program).name.removeprefix("ociwrap").removeprefix("-")
    path = f"{CONFIG_DIRECTORY}/{name or 'policy'}.toml"
    if is_policy_of(name, str(reach(path))) or name not in ("", *BUILT_INS):
        return path
    return name or "default"


def policy_name(named: str) -> str:
    return re.sub("[^a-z0-9]+", "-", Path(named).stem.lower()).strip("-")


def program_for(named: str | None, changes: Changes) -> tuple[Path, Policy]:
    """Load a policy, and plan the link whose name selects it, since engines pass no arguments."""
    program = stable_program()
    if not named:
        return program, load_policy(policy_of(str(program))).compile()
    wanted, name = locate(named), policy_name(named)
    policy = load_policy(wanted).compile()
    if wanted == MAIN_POLICY:
        return program, policy
    link, path = program.with_name(f"ociwrap-{name}"), Path(CONFIG_DIRECTORY, f"{name}.toml")
    if os.geteuid() == 0 or link.is_symlink() or os.access(program.parent, os.W_OK):
        changes.link(link, Path(program.name))
    else:  # a user of rootless podman
        changes.link(link := Path.home() / ".local/bin" / link.name, program)
    if wanted in BUILT_INS and is_policy_of(name, str(path)):
        changes.notes.append(f"{path} takes the place of the built-in {name}")
        return link, load_policy(str(path)).compile()
    if wanted not in BUILT_INS and Path(wanted).resolve() != path.resolve():
        _write_stub(path, wanted, changes)
    return link, policy


def _write_stub(path: Path, wanted: str, changes: Changes) -> None:
    """Plan a file that extends `wanted`. Never replace a policy that other handlers may read."""
    name, stub = policy_name(wanted), f"{_STUB}extends = {dump_json(wanted)}\n"
    existing = read_text(path)
    if not 0 < len(name) <= _LONGEST_NAME:
        raise Failure(
            f"{wanted}: a handler is named after the file, which needs 1 to {_LONGEST_NAME} "
            "ASCII letters, digits and dashes; rename it"
        )
    if existing == stub:
        return
    if name == "policy" or name in BUILT_INS:
        replaced = "the node's own policy" if name == "policy" else f"the built-in {name}"
        raise Failure(
            f"{wanted}: a file of this name would replace {replaced} for every handler that "
            f"uses it; rename the file, or if you mean that, copy it to {path}"
        )
    if existing is not None or path.is_symlink():
        raise Failure(
            f"{path} is another policy of that name; rename {wanted}, "
            f"or remove {path} if no other handler needs it"
        )
    changes.write(path, stub)

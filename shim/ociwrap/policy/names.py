"""Which file a policy's name stands for, and which name holds for this call."""

import posix

from ociwrap.base import files
from ociwrap.base.call import variable
from ociwrap.base.errors import Failure
from ociwrap.base.lean import join_path

BUILT_INS = ("default", "knative", "nvidia", "passthrough", "pss-baseline", "pss-restricted")
_STRICTER_THAN_DEFAULT = ("knative", "pss-baseline", "pss-restricted")
CONFIG_DIRECTORY = "/etc/ociwrap"
LARGEST_POLICY = 4 * files.MIB
_PACKAGE = __file__.rpartition("/")[0]


def locate(reference: str, directory: str = "") -> str:
    """Make a policy's path absolute. Leave a built-in's name as it is."""
    if reference in BUILT_INS or reference.startswith("/"):
        return reference
    return join_path(directory or posix.getcwd(), reference.removeprefix("./"))


def file_of(name: str) -> str:
    return f"{_PACKAGE}/builtin/{name}.toml" if name in BUILT_INS else name


def choose_policy(named: str | None = None) -> tuple[str, str | None]:
    """Return the policy's name, and the absent file that would take its place, if any."""
    if named := named or variable("OCIWRAP_POLICY"):
        return locate(named), None
    handler = variable("OCIWRAP_HANDLER")
    path = f"{CONFIG_DIRECTORY}/{handler or 'policy'}.toml"
    if is_policy_of(handler or "", path):
        return path, None
    if handler and handler not in BUILT_INS:
        raise Failure(
            f"called as ociwrap-{handler}, but {path} is missing and no built-in policy has "
            "that name; create the file, or rename the link"
        )
    return handler or "default", path


def is_policy_of(handler: str, path: str) -> bool:
    """Test whether a handler's file is there, and so takes the place of any built-in."""
    try:
        size = posix.lstat(path).st_size  # a dangling link is a broken policy, not an absent one
    except FileNotFoundError:
        return False
    except OSError:
        return True  # the loader will say what is wrong
    # An empty file means "default", and any pod can have the kubelet make one, by FileOrCreate.
    return size > 0 or handler not in _STRICTER_THAN_DEFAULT

"""What the runtime and the kernel under it can do. The runtime is asked, and its answer kept."""

import errno

from ociwrap.base.lean import load_json
from ociwrap.base.units import leading_version
from ociwrap.host.host import Host, Unreadable

# The kernel got mount_setattr in this version, and crun the option `rro`, long before `features`.
_FIRST_KERNEL, _FIRST_CRUN = [5, 12], [1, 4]


def is_runc(host: Host, named: str | None) -> bool:
    """Test the program's real name, since some hosts have crun behind a link named runc."""
    program = host.find_runtime(named)
    return "runc" in ((program and host.real_path(program)) or "").rpartition("/")[2]


def obstacle_to_rro(host: Host, named: str | None) -> str:
    """Say why the option `rro` would not work, if it would not. An old runtime ignores it."""
    release = host.uname().release
    if leading_version(release) < _FIRST_KERNEL:
        return f"Linux {release} is older than 5.12"
    program = host.find_runtime(named)
    if not program:  # only `spec --check` goes on without one
        return ""
    knows = host.cached(("rro", program), host.stamp(program), lambda: _knows_rro(host, program))
    return "" if knows else f"{program} lacks the option rro"


def _knows_rro(host: Host, program: str) -> bool:
    try:
        return "rro" in load_json(host.ask_runtime(program, "features") or "")["mountOptions"]
    except (ValueError, LookupError, TypeError):
        printed = host.ask_runtime(program, "--version")
    if printed is None:
        raise Unreadable(f"the version of {program}", OSError(errno.EIO, "it does not run"))
    return leading_version(printed.partition("crun version ")[2]) >= _FIRST_CRUN

"""The keys by their `at_exec`, for `exec`, which cannot import keys.py.

`make generate` writes this file.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Final

IF_TRUE: Final = (
    "defaults.env", "defaults.rlimits", "defaults.drop-capabilities", "defaults.no-new-privileges",
    "defaults.apparmor", "defaults.additional-gids", "force.env", "force.rlimits",
    "force.drop-capabilities", "force.no-new-privileges", "force.apparmor", "force.additional-gids",
    "force.unset-env", "gates.min-uid", "gates.min-gid",
)  # fmt: skip
IF_FALSE: Final = (
    "gates.unconfined-apparmor", "gates.privilege-escalation",
)  # fmt: skip
IF_SET: Final = (
    "gates.only-capabilities", "gates.allow-apparmor-profiles", "gates.allow-selinux-types",
    "defaults.resources.oom-score-adj", "force.resources.oom-score-adj",
)  # fmt: skip
IN_SANDBOX: Final = (
    "gates.privileged", "gates.allow-capabilities", "gates.min-uid", "gates.min-gid",
)  # fmt: skip

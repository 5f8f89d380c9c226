"""Links in an image or a volume that would make a mount's guard miss it.

A runtime follows a destination again to lay a mask, and runc 1.1 and crun 1.8 also to make a bind
read-only. If a mount has covered a link on the way by then, the guard lands somewhere else.
"""

from __future__ import annotations

from ociwrap.base.errors import shorten
from ociwrap.decision.container_tree import ContainerTree
from ociwrap.oci.access import destination, items

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision.case import Case
    from ociwrap.oci.types import Mount


def judge_destinations(case: Case) -> None:
    """Refuse each guarded mount whose destination leads elsewhere once things are mounted."""
    guarded = set(map(id, case.plan.guarded_mounts))
    with case.reading("mounts"):
        tree, landed = ContainerTree(case), []
        for mount in items(case.spec, "mounts"):
            place = tree.resolve(destination(mount))
            # The runtimes differ on whether ".." comes before or after a link is followed.
            is_clear = ".." not in (given := mount["destination"]) or tree.resolve(given) == place
            tree.mount(place, mount)
            if not is_clear or (id(mount) in guarded and tree.resolve(destination(mount)) != place):
                _refuse(case, mount)
            elif id(mount) in guarded:
                landed.append((mount, place))
        for mount, place in landed:
            if tree.resolve(destination(mount)) != place:
                _refuse(case, mount)


def _refuse(case: Case, mount: Mount) -> None:
    message = (
        f"a link on the way to {shorten(mount['destination'])} could make a mask or ro miss its "
        "mount; choose a destination with no link on the way"
    )
    case.refuse("gates.destination", case.mount_path(mount), message)

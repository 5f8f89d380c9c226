"""Which of its allocated GPUs a pod means, when it has changed the plugin's request."""

from ociwrap.decision.case import Case
from ociwrap.nvidia.driver import find_driver
from ociwrap.nvidia.kernel import NoDriver
from ociwrap.nvidia.request import DRIVER_KIND, GPU_KINDS


def narrow(case: Case, asked: list[str], own: list[str]) -> tuple[list[str], int, bool]:
    """Return the ids to give, how many are not its own, and whether "all" had to mean fewer."""
    given, foreign, wants_more = [], 0, False
    for name in asked:
        bare = _bare(name)
        if name in own or bare.lower() == "none":
            given.append(name if name in own else "none")
        elif bare.lower() == "all":
            given += own
            wants_more = "all" not in own and _has_others(case, own)
        elif "all" in own and "=" not in bare:
            given.append(bare)
        elif same := [one for one in own if _is_same(case, bare, _bare(one))]:
            given += same
        else:
            foreign += 1
    return given, foreign, wants_more


def _bare(name: str) -> str:
    """Take the kind off a GPU's CDI name. Any other name is left whole."""
    kind, _, bare = name.partition("=")
    return bare if bare and kind in (*GPU_KINDS, DRIVER_KIND) else name


def _is_same(case: Case, name: str, own: str) -> bool:
    """One may be an index and the other a UUID."""
    if name == own:
        return True
    try:
        driver = find_driver(case.host, case.settings)
        unit = driver.find(name)
        return unit is not None and unit is driver.find(own)
    except NoDriver:
        return False


def _has_others(case: Case, own: list[str]) -> bool:
    gpus = [name for name in own if "=" not in _bare(name)]
    try:
        return len(find_driver(case.host, case.settings).units()) > len(gpus)
    except NoDriver:
        return False

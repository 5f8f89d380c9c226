"""NVIDIA_REQUIRE_*: spaces separate alternatives, and commas join the conditions of one."""

from _operator import eq, ge, gt, le, lt, ne

from ociwrap.base.errors import shorten
from ociwrap.base.units import version_numbers
from ociwrap.nvidia.request import is_legacy_image

_TRUE = ("1", "t", "T", "true", "True", "TRUE")
_OPERATORS = {"!=": ne, "<=": le, ">=": ge, "=": eq, "<": lt, ">": gt}


def requirements(variables: dict[str, str]) -> dict[str, str]:
    """Collect the requirements, each by the variable that states it."""
    if variables.get("NVIDIA_DISABLE_REQUIRE") in _TRUE:
        return {}
    found = {
        name: text
        for name, text in variables.items()
        if name.startswith("NVIDIA_REQUIRE_") and not name.startswith("NVIDIA_REQUIRE_JETPACK")
    }
    if is_legacy_image(variables):
        found["CUDA_VERSION"] = "cuda>=" + ".".join(variables["CUDA_VERSION"].split(".")[:2])
    return found


def holds(expression: str, facts: dict[str, str | None]) -> bool:
    """Test a requirement. A condition on a fact that is left out holds. Raises ValueError."""
    alternatives = expression.split()
    return not alternatives or any(
        all(_condition_holds(condition, facts) for condition in alternative.split(",") if condition)
        for alternative in alternatives
    )


def _condition_holds(condition: str, facts: dict[str, str | None]) -> bool:
    name = next(
        (n for n in ("cuda", "driver", "arch", "brand") if condition.lower().startswith(n)), ""
    )
    rest = condition[len(name) :]
    operator = next((text for text in _OPERATORS if rest.startswith(text)), "")
    wanted = rest[len(operator) :]
    is_sound = operator in ("=", "!=") if name == "brand" else version_numbers(wanted)
    if not (name and operator and wanted and is_sound):
        raise ValueError(f'"{shorten(condition)}" is no condition')
    if name not in facts:
        return True
    actual = facts[name]
    if actual is None:
        return False
    if name == "brand":
        return (actual == wanted.lower()) == (operator == "=")
    return bool(_OPERATORS[operator](version_numbers(actual), version_numbers(wanted)))

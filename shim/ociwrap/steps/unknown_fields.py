"""Fields that the OCI specification does not define. A newer runtime may still act on them."""

from __future__ import annotations

from ociwrap.spelling import nearest

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.decision import Decision
    from ociwrap.host import Host
    from ociwrap.policy.keys import Settings
    from ociwrap.spec.access import Json


# Guessing is slow, and a bundle may hold any number of them.
_MOST_GUESSES = 100


def judge_unknown_fields(spec: Json, settings: Settings, host: Host, decision: Decision) -> None:
    report = decision.refuse if settings["unknown-fields"] == "refuse" else decision.warn
    for path, guess in with_guesses(decision):
        message = "not a field of the OCI specification"
        hint = f'; did you mean "{guess}"?' if guess else ""
        report("spec.unknown-field", path, message + hint, 'unknown-fields = "keep"')


def with_guesses(decision: Decision) -> list[tuple[str, str | None]]:
    """Each unknown field's path, and the nearest known name."""
    return [
        (path, nearest(name, known) if index < _MOST_GUESSES else None)
        for index, (path, name, known) in enumerate(decision.unknown_fields)
    ]

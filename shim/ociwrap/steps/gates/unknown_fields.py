"""Fields that the OCI specification does not define. A newer runtime may still act on them."""

from ociwrap.decision.case import Case
from ociwrap.decision.findings import Remedy
from ociwrap.oci.reader import with_guesses


def judge_unknown_fields(case: Case) -> None:
    """Refuse or warn of each unknown field, unless the policy keeps them."""
    if case.settings["unknown-fields"] == "keep":
        return
    report = case.refuse if case.settings["unknown-fields"] == "refuse" else case.warn
    for path, guess in with_guesses(case.asked.unknown_fields):
        hint = f'; did you mean "{guess}"?' if guess else ""
        message = f"not a field of the OCI specification{hint}"
        report("spec.unknown-field", path, message, Remedy("unknown-fields", "keep"))

"""`doctor`: whether the node is switched off."""

import os
from collections.abc import Iterator

from ociwrap.doctor.diagnosis import Diagnosis, from_failure, warning
from ociwrap.policy.switch import OFF_FILE, notice_while_off


def check_switch() -> Iterator[Diagnosis]:
    if notice := notice_while_off():
        yield from_failure("switch", notice)
    elif os.path.lexists(OFF_FILE):  # an operator's `touch`, or a directory in the way of `echo`
        message = f"{OFF_FILE} is empty or no regular file, so this node is still on"
        remedy = f"remove it. To switch off, then run: echo REASON > {OFF_FILE}"
        yield warning("switch", message, remedy)

"""The members of a record. Their names are part of the stored format, so they never change."""

from typing import TypedDict

from ociwrap.base.types import Json
from ociwrap.decision.types import Outline
from ociwrap.policy.settings import Settings


class Record(TypedDict):
    runtime: str
    bundle: str
    maker: str  # the creating process, by its pid and start time
    policy: str
    settings: Settings
    policy_hash: str
    matched_rules: list[str]
    outline: Outline
    told: list[str]  # a mark for each warning about the process that has been logged
    findings: Json

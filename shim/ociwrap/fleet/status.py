"""What an agent says of its node."""

from dataclasses import dataclass
from typing import Literal

from ociwrap.base.errors import Failure, complain

# These are label values, which never change. docs/agent.md explains each.
State = Literal[
    "enforcing", "auditing", "off",
    "broken-program", "no-engine", "no-policy", "broken-policy", "no-handler", "not-default",
    "restarting", "no-agent",
]  # fmt: skip
STATE_OF_MODE: dict[str, State] = {"enforce": "enforcing", "audit": "auditing", "off": "off"}


class Lapse(Failure):
    """The node does not judge containers as it should, and could not be repaired yet."""

    def __init__(self, state: State, message: str) -> None:
        super().__init__(message)
        self.state = state


@dataclass(frozen=True)
class Status:
    state: State
    message: str
    policy_hash: str | None = None
    keeps_class: bool = False  # pods of the RuntimeClass may be here, though the node has lapsed

    @property
    def is_in_force(self) -> bool:
        """Whether new containers get the policy, in whichever mode, as far as is known."""
        return self.state in (*STATE_OF_MODE.values(), "no-agent")


class Remark:
    """Logs a matter that is looked at again and again, but only when there is news of it."""

    def __init__(self) -> None:
        self.text: str | None = None

    def __call__(self, text: str | None) -> None:
        if text and text != self.text:
            complain(text)
        self.text = text

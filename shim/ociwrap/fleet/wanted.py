"""What an agent is to bring about, and how patiently. It is fixed when the agent's pod starts."""

from dataclasses import dataclass

from ociwrap.fleet.options import Options


@dataclass(frozen=True)
class Timers:
    """In seconds."""

    between_rounds: float = 3
    retry: float = 15  # after the engine was not found, or its config could not be written
    recount: float = 15  # of the running containers
    recheck: float = 20  # of the program's files, a faulty policy, and a rejected revision
    between_proofs: float = 30  # that the engine calls ociwrap, while that is in doubt
    costly_recheck: float = 120  # after a failure that may have held a round up for a long time
    refresh: float = 600  # of all else, since a new drop-in changes no file that is watched
    reread_labels: float = 2  # of a namespace, for another container of the same pod
    forget_labels: float = 60  # of a namespace that has no pod on the node
    steady: float = 600  # with no restart of the engine, after which their count starts anew
    rejoin: float = 30  # for a control-plane node, between its engine's answer and the next turn
    overdue: float = 120  # after which those that wait for a turn say how to go on
    abandoned_by_worker: float = 600  # after which a turn that is not renewed is taken over
    abandoned_by_control_plane: float = 3600  # longer, since one more restart may cost the quorum
    before_restart: tuple[float, ...] = (0, 10, 30, 90, 300, 900, 3600)

    def scaled(self, factor: float) -> "Timers":
        """Only tests change the pace."""
        single = dict(vars(self))
        pauses = tuple(factor * seconds for seconds in single.pop("before_restart"))
        return Timers(**{name: factor * one for name, one in single.items()}, before_restart=pauses)


@dataclass(frozen=True)
class Wanted:
    options: Options
    release: str  # the id of the program in the agent's image
    namespace: str  # of the agent's pod
    is_policy_given: bool = True  # otherwise the ConfigMap has the chart's built-in one
    timers: Timers = Timers()

    @property
    def own_copy(self) -> str:
        """Where this release's program is on the node, whether or not the engine calls it yet."""
        return f"{self.options.prefix}/releases/{self.release}/bin/ociwrap"

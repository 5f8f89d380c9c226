"""Keeps the node's program the same as the image's, once that release has been let in."""

from ociwrap.fleet.actions import InstallProgram
from ociwrap.fleet.decision.plan import Plan, Situation


def is_held_back(now: Situation) -> bool:
    """A program that works is replaced only as a policy is: after a trial, by the rollout."""
    remembered = now.remembered
    return (
        bool(remembered.revision) and now.seen.program.other_works and not remembered.has_installed
    )


def keep_program(now: Situation) -> Plan | None:
    program = now.seen.program
    if is_held_back(now) or _is_a_neighbours(now):
        if program.has_whole_copy:
            return None
        return now.do_or_say(InstallProgram(switches=False, copies_again=True), "broken-program")
    if program.current == now.wanted.release and program.has_whole_copy:
        return None if now.remembered.has_installed else with_own_release(now).do()
    action = installing(now)
    if failure := now.failure_of(action):
        return now.say("broken-program", failure)
    return with_own_release(now).do(action)


def installing(now: Situation) -> InstallProgram:
    return InstallProgram(
        copies_again=not now.seen.program.has_whole_copy,
        replaces_file=bool(now.remembered.release),
        is_repair=now.remembered.release == now.wanted.release,
    )


def with_own_release(now: Situation) -> Situation:
    return now.remembering(release=now.wanted.release, has_installed=True)


def _is_a_neighbours(now: Situation) -> bool:
    """Agents of two handlers may share a prefix. The last to start chooses the release."""
    current, prefix = now.seen.program.current, now.wanted.options.prefix
    if not now.remembered.has_installed or not current or current == now.wanted.release:
        return False
    neighbours = now.seen.neighbours.items()
    return any(one.release == current for at, one in neighbours if at.startswith(f"{prefix}/"))

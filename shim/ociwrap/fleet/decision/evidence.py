"""A policy is said to be in force only while there is evidence that the engine calls ociwrap.

The engine is made to show that after each of its starts. From then on every pod is evidence too.
"""

import math

from ociwrap.fleet.actions import ProveEngine
from ociwrap.fleet.decision import pods
from ociwrap.fleet.decision.plan import Plan, Situation
from ociwrap.fleet.observed import Engine, Evidence
from ociwrap.fleet.status import Status


def hold_to_evidence(now: Situation, engine: Engine, claim: Status) -> Plan:
    """The plan has the claim as its status, or a lapse, or else an action that will tell."""
    is_default = engine.loaded.default == now.wanted.options.handler
    prover = now.wanted.own_copy if now.seen.program.has_whole_copy else None
    proving = ProveEngine(is_default, (engine.started, engine.loaded, now.seen.program), prover)
    last = now.last_try(proving, math.inf)
    if not last or not last.evidence:
        return now.remembering(proven_since=None).do(proving)
    evidence = last.evidence
    if last.age > now.wanted.timers.between_proofs and _is_in_doubt(now, evidence, is_default):
        return now.do(proving)
    if evidence.verdict != "proven":
        now = now.remembering(proven_since=None)
        return Plan(now.remembered, status=_lapse(now, evidence))

    since = now.remembered.proven_since or now.seen.time
    now = now.remembering(proven_since=since)
    # A pod from before keeps the handler that it began with, also for a container that restarts.
    if any(one.pod_created > since for one in pods.unjudged(now, is_default)):
        cause = f"a pod has started unjudged since {engine.files['name']} was seen to call ociwrap"
        return now.say("bypassed", cause)
    return Plan(now.remembered, status=claim)


def _is_in_doubt(now: Situation, evidence: Evidence, is_default: bool) -> bool:
    """A container that has ended may also have been refused, or its record swept away."""
    if evidence.verdict != "proven":
        return True
    ended = pods.coverage(now, is_default).among(now.seen.census.ended_without_record)
    return any(one.created > evidence.time for one in pods.unjudged(now, is_default) + ended)


def _lapse(now: Situation, evidence: Evidence) -> Status:
    if evidence.verdict == "disproven":
        return Status("not-default" if evidence.is_of_default else "no-handler", evidence.message)
    # It may be an engine that is still starting, and with it a kubelet that would fail these pods.
    return Status("unproven", evidence.message, keeps_class=now.remembered.has_registered)

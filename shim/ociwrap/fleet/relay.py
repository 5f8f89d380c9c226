"""Passes the node's audit lines on: to the pod's log, to the metrics, and to pods' authors."""

import json
import sys
import time
from functools import partial

from lightkube import Client

from ociwrap.base.types import Json
from ociwrap.fleet import api, metrics
from ociwrap.fleet.audit_feed import AuditFeed
from ociwrap.fleet.events import Events, write_event
from ociwrap.fleet.options import Options, policy_name


class Relay:
    def __init__(self, options: Options, node_name: str, names_namespaces: bool) -> None:
        self._node_name, self._feed = node_name, AuditFeed(options.own_directory)
        self._decisions, self._events = metrics.Decisions(names_namespaces), Events(node_name)
        # Other handlers write to the same log. With its file gone, ours takes a built-in.
        name = policy_name(options.handler)
        self._policies = options.policy_file, "default" if name == "policy" else name
        # From the policy, once the agent has loaded it.
        self.exempt: list[str] = []
        self.logs: list[str] = []

    def start(self, client: Client) -> None:
        def write_or_wait() -> None:
            if not self._events.write_next(partial(write_event, client)):
                time.sleep(1)

        api.keep_doing("write an Event", write_or_wait)
        api.in_background(self._follow)

    def _follow(self) -> None:
        while True:
            for line in self._feed.new_lines(self.logs):
                if line.get("policy") in self._policies:
                    self._pass_on(line)
            time.sleep(1)

    def _pass_on(self, line: Json) -> None:
        sys.stdout.write(json.dumps(line | {"node": self._node_name}) + "\n")
        sys.stdout.flush()
        try:
            self._decisions.count(line)
            self._events.add(line, self.exempt)
        except (LookupError, TypeError, ValueError):  # it is damaged, and would end every agent
            metrics.LOST_LINES.inc()

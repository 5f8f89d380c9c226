"""What the agent makes of an engine's answers, which are stand-ins here."""

import json

import pytest

from ociwrap.fleet import cri
from ociwrap.install import cri_messages as messages
from ociwrap.install.local_calls import Service


@pytest.mark.parametrize(("name", "handler"), [("crio", "ociwrap"), ("containerd", "")])
def test_crio_is_asked_once_for_the_handler_that_it_does_not_list(monkeypatch, name, handler):
    spec = {"annotations": {"io.kubernetes.cri-o.RuntimeHandler": "ociwrap"}}
    statuses = [messages.Status([messages.Entry("info", json.dumps({"runtimeSpec": spec}))])]
    answers = {
        "ListContainers": lambda: messages.Containers([messages.Container("c", "s", state=1)]),
        "ListPodSandbox": lambda: messages.Sandboxes([messages.Sandbox("s")]),
        "PodSandboxStatus": statuses.pop,
    }
    monkeypatch.setattr(Service, "call", lambda _, method, *__: answers[method.split("/")[1]]())
    engine = cri.RunningEngine({"name": name, "socket": "/no/socket"})
    assert [one.handler for one in engine.containers() + engine.containers()] == [handler] * 2

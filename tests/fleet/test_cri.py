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
    assert [engine.containers().running[0].handler for _ in range(2)] == [handler] * 2


def test_what_a_running_pod_would_start_again(monkeypatch):
    def made(name, sandbox, state, at):
        return messages.Container(f"{name}{at}", sandbox, messages.ContainerName(name), state, at)

    listed = [made("init", "s", 2, 1), made("main", "s", 1, 3), made("main", "s", 2, 2)]
    listed += [made("job", "done", 2, 4), made("new", "s", 0, 5)]
    answers = {
        "ListContainers": messages.Containers(listed),
        "ListPodSandbox": messages.Sandboxes(
            [messages.Sandbox("s"), messages.Sandbox("done", state=1)]
        ),
    }
    monkeypatch.setattr(Service, "call", lambda _, method, *__: answers[method.split("/")[1]])
    found = cri.RunningEngine({"name": "containerd", "socket": "/no/socket"}).containers()
    ids = [[one.id for one in part] for part in (found.running, found.ended, found.of_running_pods)]
    assert ids == [["main3"], ["init1", "main2", "job4"], ["init1", "main3"]]

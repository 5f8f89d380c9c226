import json

import pytest

from ociwrap.cli import status_command
from tests.support import cluster_objects as objects
from tests.support.stand_in_api import make_certificate, open_stand_in_api


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("certificate"))


@pytest.fixture
def kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.delenv("OCIWRAP_POLICY", raising=False)
    return tmp_path / "kubeconfig"


@pytest.fixture
def api(certificate, kubeconfig):
    with open_stand_in_api(certificate) as api:
        kubeconfig.write_text(json.dumps(api.kubeconfig()))
        yield api


@pytest.fixture
def install(api):
    """Adds the DaemonSet, and these nodes with a ready agent each."""

    def install(*nodes, **values):
        agents = objects.daemon_set(**values)
        api.add(agents, *nodes, *(objects.agent(agents, one["metadata"]["name"]) for one in nodes))
        return agents

    return install


@pytest.fixture
def status(capsys):
    """Runs the command in this process, which spares each test its imports."""

    def status(*flags):
        code = status_command.main(["--format=json", *flags])
        found = json.loads(capsys.readouterr().out)
        assert code == (0 if found["all_enforce"] else 1)
        return found

    return status


@pytest.fixture
def text(capsys):
    """The text, without its first line, which names the server."""

    def text(*flags):
        status_command.main(list(flags))
        return capsys.readouterr().out.partition("\n")[2]

    return text

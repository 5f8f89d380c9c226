"""The cluster is found, and logged in to, as kubectl does it."""

import base64
import json
import os
import selectors
import shutil
import socket
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from ociwrap.base.errors import Failure
from ociwrap.cluster.connection import environments_proxy
from tests.support.cluster_objects import node
from tests.support.programs import copy_installation
from tests.support.stand_in_api import (
    OTHER_NAME,
    TOKEN,
    failure,
    make_certificate,
    open_stand_in_api,
    serving,
)
from tests.support.wrapper import refusal

V1 = "client.authentication.k8s.io/v1"


@pytest.fixture
def use(api, install, kubeconfig):
    install(node("a"))
    return lambda *user, **cluster: kubeconfig.write_text(
        json.dumps(api.kubeconfig(*user, **cluster))
    )


@pytest.fixture
def plugin(tmp_path):
    """Writes a stand-in for a credential plugin beside the kubeconfig, and gives its user."""

    def plugin(script, **fields):
        (tmp_path / "plugin").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "plugin").chmod(0o755)
        return {"exec": {"apiVersion": V1, "command": "./plugin", **fields}}

    return plugin


@pytest.fixture
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy(api, no_proxies):
    """A stand-in that leads every tunnel to the stand-in API server."""

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            with socket.create_connection(("127.0.0.1", api.port)) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                relay(self.connection, far)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Tunnel)
    with serving(server):
        yield f"127.0.0.1:{server.server_port}"


def relay(near, far):
    with selectors.DefaultSelector() as selector:
        selector.register(near, selectors.EVENT_READ, far)
        selector.register(far, selectors.EVENT_READ, near)
        while True:
            for key, _ in selector.select():
                if not (data := key.fileobj.recv(65536)):
                    return
                key.data.sendall(data)


def test_the_program_gives_a_plugin_the_users_variables(api, use, plugin, wrapper, kubeconfig):
    script = 'echo "$KUBERNETES_EXEC_INFO" >&2\n'
    script += 'printf \'{"status": {"token": "%s"}}\' "$PROFILE-$OWN-$1"'
    fields = {"env": [{"name": "OWN", "value": "in"}], "args": ["token"]}
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    use(plugin(script, provideClusterInfo=True, **fields), extensions=[extension])
    # The last is set in the agent's pod, where it sends other commands to the node.
    env = {"KUBECONFIG": str(kubeconfig), "PROFILE": "stand", "OCIWRAP_NODE_PROGRAM": "/absent"}
    result = wrapper("--policy=default", "status", env=env, cwd="/")
    assert result.returncode == 0, result.stderr
    assert "default, enforced, would refuse 0" in result.stdout
    authority = base64.b64encode(api.certificate.read_bytes()).decode()
    cluster = {"server": api.url, "certificate-authority-data": authority}
    spec = {"interactive": False, "cluster": cluster | {"config": {"audience": "a"}}}
    assert json.loads(result.stderr) == {"apiVersion": V1, "kind": "ExecCredential", "spec": spec}


def test_the_program_looks_in_the_home_directory(api, wrapper, tmp_path):
    path, env = tmp_path / ".kube/config", {"HOME": str(tmp_path)}
    assert refusal(wrapper("status", env=env), 2).startswith(f"there is no kubeconfig at {path};")
    path.parent.mkdir()
    path.write_text(json.dumps(api.kubeconfig()))
    result = wrapper("status", env=env)
    assert (result.returncode, result.stderr) == (1, "") and "on no node" in result.stdout


def test_without_its_extra_the_program_says_how_to_get_it(wrapper, tmp_path):
    [installed] = copy_installation(tmp_path / "whole").parent.parent.glob("lib/*/site-packages")
    packages = tmp_path / "lean" / installed.relative_to(tmp_path / "whole")
    packages.mkdir(parents=True)
    for package in installed.iterdir():
        if package.name not in ("lightkube", "msgspec", "prometheus_client"):
            (packages / package.name).symlink_to(package)
    wrapper.program = copy_installation(tmp_path / "lean")
    assert refusal(wrapper("status"), 2).endswith("pip install 'FILE[status]'")
    assert "status" in wrapper("completion", "bash").stdout


def test_the_first_of_several_files_wins_and_paths_start_beside_each(
    api, use, status, tmp_path, monkeypatch
):
    whole = api.kubeconfig({"tokenFile": "token"}, **{"certificate-authority": "ca.pem"})
    parts = {
        "empty": None,
        "first": {"current-context": "here", "clusters": None, "users": whole["users"]},
        "second": whole | {"current-context": "other", "users": [{"name": "reader", "user": {}}]},
    }
    for name, part in parts.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "config").write_text(json.dumps(part) if part else "")
    (tmp_path / "first/token").write_text(f"{TOKEN}\n")
    shutil.copy(api.certificate, tmp_path / "second/ca.pem")
    paths = [str(tmp_path / name / "config") for name in ("absent", *parts)]
    monkeypatch.setenv("KUBECONFIG", ":" + ":".join(paths))
    assert status()["all_enforce"]


def test_certificates_within_the_file(api, use, status):
    data = base64.b64encode(api.certificate.read_bytes()).decode()
    user = {"client-certificate-data": data, "client-key-data": data, "token": ""}
    use(user, **{"certificate-authority": "", "certificate-authority-data": data})
    assert status()["all_enforce"]


def test_a_plugin_may_give_a_certificate(api, use, plugin, status, tmp_path):
    text = api.certificate.read_text()
    answer = {"status": {"clientCertificateData": text, "clientKeyData": text}}
    (tmp_path / "answer").write_text(json.dumps(answer))
    use(plugin(f"cat {tmp_path}/answer"))
    assert status()["all_enforce"]


def test_a_plugin_runs_again_only_when_its_token_runs_out(api, use, plugin, status, tmp_path):
    use(plugin(f'echo >> {tmp_path}/runs; echo \'{{"status": {{"token": "{TOKEN}"}}}}\''))
    api.interfere = lambda _: failure(401) if len(api.requests) == 2 else None
    assert status()["all_enforce"] and (tmp_path / "runs").read_text() == "\n\n"


@pytest.mark.parametrize(
    ("script", "fields", "message"),
    [
        ("exit 3", {}, "exits with 3; log in again"),
        ("echo welcome", {}, "gave neither a token nor a certificate"),
        ("", {"command": "./absent", "installHint": "ask\nus"}, "No such file .*; ask us"),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_plugin_that_fails(use, plugin, status, script, fields, message):
    use(plugin(script, **fields))
    with pytest.raises(Failure, match=message):
        status()


def test_a_user_that_acts_as_another(api, use, status):
    use({"token": TOKEN, "as": "ann", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["z"]}})
    status()
    headers = api.requests[0].headers
    assert (headers["Impersonate-User"], headers["Impersonate-Extra-x%2Fy"]) == ("ann", "z")
    assert headers.get_all("Impersonate-Group") == ["a", "b"]


def test_the_server_must_prove_its_name(kubeconfig, status, tmp_path, certificate):
    with open_stand_in_api(make_certificate(tmp_path, f"DNS:{OTHER_NAME}")) as api:
        named = {"tls-server-name": OTHER_NAME}
        for cluster in ({}, named | {"certificate-authority": str(certificate)}):
            kubeconfig.write_text(json.dumps(api.kubeconfig(**cluster)))
            with pytest.raises(Failure, match=r"cannot ask .*CERTIFICATE_VERIFY_FAILED"):
                status()
        for cluster in (named, {"certificate-authority": "", "insecure-skip-tls-verify": True}):
            kubeconfig.write_text(json.dumps(api.kubeconfig(**cluster)))
            assert status()["nodes"] == []


def test_no_token_is_sent_in_the_clear(kubeconfig, status, certificate):
    with open_stand_in_api(certificate, has_tls=False) as api:
        kubeconfig.write_text(json.dumps(api.kubeconfig(server=f"http://127.0.0.1:{api.port}")))
        with pytest.raises(Failure):
            status()
    assert [one.headers["Authorization"] for one in api.requests] == [None]


def test_a_proxy_from_the_file_or_from_the_environment(api, use, proxy, status, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        use(server=server)
        with pytest.raises(Failure, match=f"cannot ask {server}: .*refused"):
            status()
        use(server=server, **{"proxy-url": f"http://{proxy}"})
        assert status()["all_enforce"]
    use(server=f"https://{OTHER_NAME}")
    monkeypatch.setenv("HTTPS_PROXY", proxy)
    assert status()["all_enforce"]


def test_the_servers_that_no_proxy_is_for(no_proxies, monkeypatch):
    """This only chooses, and connects to nothing."""
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", ".inner.invalid, 192.0.2.0/24,one.invalid:6443")
    direct = ["localhost", "127.0.0.1", "[::1]", "192.0.2.7", "api.inner.invalid", "one.invalid"]
    for host in (*direct, "198.51.100.1", "outer.invalid"):
        expected = None if host in direct else "http://proxy.invalid:3128"
        assert environments_proxy(httpx2.URL(f"https://{host}:6443")) == expected, host


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "sets no current-context"),
        ("current-context: gone", 'there is no context "gone" in /'),
        ("users:\n- token: secret: x", "kubeconfig:2: not valid YAML; mend"),
        ("clusters: 1", r"kubeconfig: Expected `array \| null`, got `int` - at `\$.clusters`"),
    ],
)
def test_a_faulty_file(kubeconfig, status, text, message):
    kubeconfig.write_text(text)
    with pytest.raises(Failure, match=message):
        status()


@pytest.mark.parametrize(
    ("user", "cluster", "message"),
    [
        ({}, {"server": ""}, "has no server"),
        ({}, {"server": "https://127.0.0.1:port"}, "cannot connect to .*Invalid port"),
        ({}, {"proxy-url": "ftp://127.0.0.1"}, "cannot connect to .*proxy"),
        ({}, {"certificate-authority": "absent"}, "cannot load .*; check /.*/absent"),
        ({"client-certificate-data": "abcd"}, {}, "cannot load the kubeconfig's certificates"),
        ({"tokenFile": "absent"}, {}, "absent not found"),
        ({"token": "secret\nx"}, {}, "^(?!.*secret).*line break"),
        ({"auth-provider": {"name": "oidc"}}, {}, "use a credential plugin"),
    ],
)
def test_a_faulty_entry(use, status, user, cluster, message):
    use(user, **cluster)
    with pytest.raises(Failure, match=message):
        status()

"""`doctor`: has Docker or podman start a container, and sees whether ociwrap answers for it.

The container has an empty root, so it needs no image, and fails under any other runtime too.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2
import psutil

from ociwrap.base.errors import Failure, shorten
from ociwrap.base.flags import go_flags
from ociwrap.doctor.diagnosis import Diagnosis, error, ok, warning
from ociwrap.install import docker, podman
from ociwrap.install.daemons import Rejection, ask
from ociwrap.install.program import policy_of
from ociwrap.install.proof import ANSWER
from ociwrap.verbs.proof import PROGRAM

_CHECK = "called"
_DOCKERS_USUAL_SOCKET = "/var/run/docker.sock"
_DOCKER_SECONDS = 30
_CLEANUP_SECONDS = 10


class _OtherRuntime(Exception):
    """The engine has given the container to a runtime that is not ociwrap."""


class _UnknownHandler(Exception):
    """The running engine lacks the handler. It starts nothing with it, and so lets nothing past."""


def check_container_calls(name: str, config: docker.Config | podman.Config) -> Iterator[Diagnosis]:
    """Try each handler that the config gives to ociwrap, and the default if it is one of them."""
    for handler, program in config.own_handlers.items():
        yield _diagnose(f"{name}'s handler {handler}", config, handler, program)
    if program := config.own_handlers.get(config.default_handler, ""):
        yield _diagnose(f"{name}'s default", config, None, program)


def _diagnose(
    what: str, config: docker.Config | podman.Config, handler: str | None, program: str
) -> Diagnosis:
    unproven = f"it is unproven that {what} calls ociwrap"
    if isinstance(config, docker.Config) and not config.daemon:
        remedy = "start Docker" if os.geteuid() == 0 else "run this as root"
        return warning(_CHECK, f"{unproven}, since no running dockerd was found", remedy)
    remedy = config.restart or f"look for that in a file which podman reads after {config.path}"
    try:
        used = _policy_used(config, handler)
    except _OtherRuntime:
        return error(_CHECK, f"{what} runs another runtime, so its containers are unjudged", remedy)
    except _UnknownHandler:
        return warning(_CHECK, f"{what} is not known to the running daemon", remedy)
    except Failure as failure:
        return warning(_CHECK, f"{unproven}: {failure}", "mend that, and run this again")
    policy = policy_of(program)
    if used == policy:
        return ok(_CHECK, f"{what} has called ociwrap")
    return error(
        _CHECK, f"{what} calls ociwrap under the policy {used}, and not under {policy}", remedy
    )


def _policy_used(config: docker.Config | podman.Config, handler: str | None) -> str:
    """Find ociwrap's answer in the engine's error. A Failure proves nothing."""
    if isinstance(config, docker.Config):
        said = _start_in_docker(config, handler)
    else:
        said = _start_in_podman(config, handler)
    if answer := ANSWER.search(said):
        return answer["policy"]
    if PROGRAM in said:  # a runtime has looked for the program
        raise _OtherRuntime
    raise Failure(shorten(said, 500) or "its runtime gave no error for an empty container")


def _start_in_docker(config: docker.Config, handler: str | None) -> str:
    """Use the API, since the client may be missing, or be set to another host."""
    socket = _socket_of(config)
    transport = httpx2.HTTPTransport(uds=socket, verify=False)
    try:
        with httpx2.Client(
            transport=transport, base_url="http://localhost", timeout=_DOCKER_SECONDS
        ) as api:
            return _start_by_api(api, handler)
    except (httpx2.HTTPError, json.JSONDecodeError) as cause:
        raise Failure(f"dockerd does not answer at {socket}: {cause}") from None


def _start_by_api(api: httpx2.Client, handler: str | None) -> str:
    known = api.get("/info").raise_for_status().json().get("Runtimes") or {}
    if handler and handler not in known:
        raise _UnknownHandler
    # The daemon's own defaults could put an init in front, or wait for a remote log server.
    host = {"Runtime": handler, "NetworkMode": "none", "Init": False, "LogConfig": {"Type": "none"}}
    made = api.post("/containers/create", json={"Cmd": [PROGRAM], "HostConfig": host})
    if made.is_error:
        raise Failure(f"dockerd makes no container: {shorten(_message_of(made), 500)}")
    container = f"/containers/{made.json()['Id']}"
    try:
        return _message_of(api.post(f"{container}/start"))
    finally:
        removed = api.delete(container, params={"force": "true"})
        if removed.is_error:
            raise Failure(f"dockerd does not remove {container}: {_message_of(removed)}")


def _message_of(response: httpx2.Response) -> str:
    return str(response.json().get("message", "")) if response.is_error else ""


def _socket_of(config: docker.Config) -> str:
    assert config.daemon
    flags = go_flags(config.daemon.arguments)
    hosts = [*flags.get("H", []), *flags.get("host", []), *(config.table.get("hosts") or [])]
    for host in map(str, hosts or ["unix://"]):
        if host.startswith("fd://"):  # systemd's docker.socket
            return _DOCKERS_USUAL_SOCKET
        if host.startswith("unix://"):
            path = host.removeprefix("unix://") or _DOCKERS_USUAL_SOCKET
            return str(config.daemon.directory / path)
    raise Failure("dockerd listens on no Unix socket")


def _start_in_podman(config: podman.Config, handler: str | None) -> str:
    with tempfile.TemporaryDirectory(prefix="ociwrap-doctor-") as store:
        (root := Path(store, "empty")).mkdir()
        command = [*config.command_in(store), "--events-backend=none"]
        if handler:
            command += ["--runtime", handler]
        command += ["run", "--rm", "--network=none", "--cgroups=no-conmon", "--log-driver=none"]
        command += ["--init=false", "--rootfs", str(root), PROGRAM]
        try:
            ask(command, Path("/"), {"OCIWRAP_POLICY": ""})  # doctor's --policy is not podman's
        except Rejection as said:
            return str(said)
        finally:
            _wait_for_cleanup(store)
    return ""


def _wait_for_cleanup(store: str) -> None:
    """conmon ends by calling podman, which would make the store again after it is removed."""
    deadline = time.monotonic() + _CLEANUP_SECONDS
    while _is_in_use(store) and time.monotonic() < deadline:
        time.sleep(0.05)


def _is_in_use(store: str) -> bool:
    commands = (process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"]))
    return any(store in word for command in commands for word in command)

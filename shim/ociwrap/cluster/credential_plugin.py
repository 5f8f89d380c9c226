"""Runs a kubeconfig's credential plugin.

lightkube's own way lacks the version v1, KUBERNETES_EXEC_INFO and client certificates, and hides
the prompt of a plugin that wants a login.
"""

import base64
import json
import os
import subprocess
from pathlib import Path

import msgspec

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json
from ociwrap.cluster.kubeconfig import Cluster, Plugin, User

_PLUGINS_EXTENSION = "client.authentication.k8s.io/exec"


class _Credential(msgspec.Struct, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""


class _Answer(msgspec.Struct):
    status: _Credential


def log_in(plugin: Plugin, cluster: Cluster) -> User:
    """Return a user that has the plugin's token or certificate."""
    try:
        given = msgspec.json.decode(_run(plugin, cluster), type=_Answer).status
    except (msgspec.DecodeError, UnicodeError):
        given = _Credential()
    if not (given.token or (given.client_certificate_data and given.client_key_data)):
        cause = "gave neither a token nor a certificate and its key"
        raise Failure(f"the credential plugin {plugin.command} {cause}; run it by hand to see why")
    return User(
        token=given.token or None,
        client_cert_data=_in_base64(given.client_certificate_data.encode()),
        client_key_data=_in_base64(given.client_key_data.encode()),
    )


def _run(plugin: Plugin, cluster: Cluster) -> bytes:
    name = f"the credential plugin {plugin.command}"
    is_interactive = os.isatty(0) and plugin.interactive_mode != "Never"
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise Failure(f"{name} needs a terminal; run this on one")
    spec: Json = {"interactive": is_interactive}
    if plugin.wants_cluster:
        spec["cluster"] = _described(cluster)
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env or ()}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    try:
        result = subprocess.run(
            [plugin.command, *(plugin.args or ())],
            env=env,
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        remedy = " ".join((plugin.installHint or "install it").split())
        raise Failure(f"cannot run {name}: {error.strerror}; {remedy}") from None
    if result.returncode:
        raise Failure(f"{name} exits with {result.returncode}; log in again")
    return result.stdout


def _described(cluster: Cluster) -> Json:
    authority = cluster.certificate_auth_data
    if cluster.certificate_auth:
        authority = _in_base64(Path(cluster.certificate_auth).read_bytes())
    extensions = {one.name: one.extension for one in cluster.extensions or ()}
    described = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_name,
        "insecure-skip-tls-verify": cluster.insecure,
        "certificate-authority-data": authority,
        "proxy-url": cluster.proxy,
        "config": extensions.get(_PLUGINS_EXTENSION),
    }
    return {key: value for key, value in described.items() if value}


def _in_base64(data: bytes) -> str | None:
    return base64.b64encode(data).decode() or None

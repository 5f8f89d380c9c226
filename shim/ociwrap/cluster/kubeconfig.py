"""Finds the cluster and the user that kubectl would take.

lightkube has the models, but reads only one file, and lacks the fields that are added here.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import models

from ociwrap.base.errors import Failure
from ociwrap.base.types import Json

_REMEDY = "choose a cluster with KUBECONFIG, or with kubectl config use-context"
_Shape = TypeVar("_Shape")


class Extension(msgspec.Struct):
    name: str
    extension: Any = None


class Cluster(models.Cluster):
    server: str = ""  # lightkube's default is a port on this machine
    proxy: str | None = msgspec.field(name="proxy-url", default=None)
    tls_name: str | None = msgspec.field(name="tls-server-name", default=None)
    extensions: list[Extension] | None = None


class Plugin(models.UserExec):
    interactive_mode: str | None = msgspec.field(name="interactiveMode", default=None)
    wants_cluster: bool = msgspec.field(name="provideClusterInfo", default=False)


class User(models.User):
    exec: Plugin | None = None
    acts_as: str | None = msgspec.field(name="as", default=None)
    acts_as_uid: str | None = msgspec.field(name="as-uid", default=None)
    acts_in_groups: list[str] | None = msgspec.field(name="as-groups", default=None)
    acts_with: dict[str, list[str]] | None = msgspec.field(name="as-user-extra", default=None)


@dataclass(frozen=True)
class Target:
    context: str | None  # None for a pod's own account
    cluster: Cluster
    user: User


class _Entry(msgspec.Struct):
    """It has one of the three. They are left unread, since only those in use need be right."""

    name: str
    context: Json | None = None
    cluster: Json | None = None
    user: Json | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    contexts: list[_Entry] | None = None
    clusters: list[_Entry] | None = None
    users: list[_Entry] | None = None


def find_target() -> Target:
    listed = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    paths = [Path(name).absolute() for name in listed.split(":") if name]
    files = {path: _read(path) for path in paths if path.exists()}
    chosen = [file.current_context for file in files.values() if file.current_context]
    if chosen:
        return _target_of(chosen[0], files)
    if own := _pods_own_account():
        return own
    if files:
        raise Failure(f"{listed} sets no current-context; {_REMEDY}")
    raise Failure(f"there is no kubeconfig at {listed}; {_REMEDY}")


def _read(path: Path) -> _File:
    try:
        loaded = yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise Failure(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:
        # PyYAML's own message would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise Failure(f"{place}: not valid YAML; mend this kubeconfig") from None
    return _convert(loaded or {}, _File, str(path))


def _convert(value: object, shape: type[_Shape], place: str) -> _Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise Failure(f"{place}: {error}; mend this kubeconfig") from None


def _target_of(name: str, files: dict[Path, _File]) -> Target:
    context, _ = _first(files, "context", name, models.Context)
    cluster, directory = _first(files, "cluster", context.cluster, Cluster)
    if not cluster.server:
        raise Failure(f'the cluster "{context.cluster}" has no server; mend the kubeconfig')
    cluster.certificate_auth = _beside(directory, cluster.certificate_auth)
    if not context.user:
        return Target(name, cluster, User())
    user, directory = _first(files, "user", context.user, User)
    user.client_cert = _beside(directory, user.client_cert)
    user.client_key = _beside(directory, user.client_key)
    user.token_file = _beside(directory, user.token_file)
    if user.exec and "/" in user.exec.command:
        user.exec.command = str(directory / user.exec.command)
    return Target(name, cluster, user)


def _first(
    files: dict[Path, _File], kind: str, name: str, shape: type[_Shape]
) -> tuple[_Shape, Path]:
    """Take an entry whole from the first file that has it. Its paths start beside that file."""
    for path, file in files.items():
        for entry in getattr(file, f"{kind}s") or ():
            if entry.name == name:
                fields = getattr(entry, kind) or {}
                given = {key: value for key, value in fields.items() if value not in ("", None)}
                return _convert(given, shape, f'{path}: the {kind} "{name}"'), path.parent
    raise Failure(f'there is no {kind} "{name}" in {":".join(map(str, files))}; {_REMEDY}')


def _beside(directory: Path, name: str | None) -> str | None:
    return str(directory / name) if name else None


def _pods_own_account() -> Target | None:
    try:
        own = KubeConfig.from_service_account().get()
    except (ConfigError, KeyError):  # no account is mounted, or no server is named
        return None
    assert own and own.user
    cluster = Cluster(server=own.cluster.server, certificate_auth=own.cluster.certificate_auth)
    return Target(None, cluster, User(token_file=own.user.token_file))

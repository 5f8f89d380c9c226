"""How a call on a node learns the labels of a pod's namespace. The other end is fleet/labels.py.

A bundle names its namespace, but not which of those that have had that name. So the labels that an
agent has stored are a fallback, for a pod that is known to be of the same one.

The agent and the program may be of different releases, so the messages and the files only grow.
"""

from __future__ import annotations

import _socket
import posix

from ociwrap.base import files
from ociwrap.base.call import SYSTEM_STATE, archive_prefix, variable
from ociwrap.base.errors import Failure
from ociwrap.base.lean import dump_json, load_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypedDict

    from ociwrap.oci.subject import Subject

    class Stored(TypedDict):
        version: int
        labels: dict[str, str]
        pods: list[str]  # each existed when the API server gave these labels, or earlier ones

    class Answer(TypedDict, total=False):
        labels: dict[str, str]
        failure: str  # why there are none
        is_absent: bool  # the cluster has no such namespace
        is_away: bool  # the API server takes no connection


VERSION = 1
SOCKETS = "labels"  # in the state directory, with one for each agent
STORE = "namespaces.d"  # in an agent's directory, where a name with no dot marks a namespace
_WAIT_SECONDS = 2.0
_SHORT_WAIT_SECONDS = 0.5
_NO_AGENT = "no agent of the Helm chart's runs on this node"

# A command that judges every container of a node waits in vain only once.
_last_silence: Answer | None = None


def is_namespace_name(text: str) -> bool:
    return text.isascii() and text.replace("-", "").isalnum() and len(text) < 64


def pod_id(subject: Subject) -> str:
    return subject.pod_uid or subject.sandbox_id


def find_labels(
    subject: Subject, is_needed: bool, running_pods: Callable[[], set[str]]
) -> dict[str, str]:
    """Raises Failure. `running_pods` lists those of the same namespace."""
    namespace, pod = subject.namespace or "", pod_id(subject)
    if not is_namespace_name(namespace):
        raise Failure("no namespace can have that name")
    stored = _read_newest(namespace)
    is_known_pod = stored is not None and pod in stored["pods"]
    seconds = _WAIT_SECONDS if is_needed and not is_known_pod else _SHORT_WAIT_SECONDS
    answer = _ask({"namespace": namespace, "pod": pod}, seconds)
    if "labels" in answer:
        return answer["labels"]
    if stored and not answer.get("is_absent"):
        # A namespace ends only after all its pods. And with no API server, none is made.
        if is_known_pod or answer.get("is_away") or running_pods() & {pod, *stored["pods"]}:
            return stored["labels"]
        doubt = "the last known ones may be those of an earlier namespace of that name"
        raise Failure(f"{answer['failure']}, and {doubt}")
    raise Failure(answer["failure"])


def has_agent() -> bool:
    connection = _connect(_SHORT_WAIT_SECONDS)
    if connection:
        connection.close()
    return connection is not None


def _ask(question: dict[str, str], seconds: float) -> Answer:
    global _last_silence
    if _last_silence:
        return _last_silence
    if not (connection := _connect(seconds)):
        return {"failure": _NO_AGENT}
    try:
        connection.sendall(dump_json(question).encode() + b"\n")
        data = b""
        while chunk := connection.recv(1 << 16):
            data += chunk
        answer: Answer = load_json(data.decode())
    except TimeoutError:
        answer = {"failure": f"the agent has not learned them within {seconds:g} seconds"}
        _last_silence = answer
    except (OSError, ValueError):
        answer = {"failure": "the agent ended before it had answered"}
    finally:
        connection.close()
    if answer.get("is_away"):
        _last_silence = answer
    return answer


def _connect(seconds: float) -> _socket.socket | None:
    """Any agent will do, but the handler's own stores its answer where this call would look."""
    directory = f"{variable('OCIWRAP_STATE_DIR') or SYSTEM_STATE}/{SOCKETS}"
    own = variable("OCIWRAP_HANDLER") or "policy"
    for name in sorted(_names_in(directory), key=lambda name: name != own):
        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
        connection.settimeout(seconds)
        try:
            if posix.stat(f"{directory}/{name}").st_uid == posix.geteuid():
                connection.connect(f"{directory}/{name}")
                return connection
        except OSError:
            pass  # its agent has ended, or a pod has had the kubelet make a file there
        connection.close()
    return None


def _read_newest(namespace: str) -> Stored | None:
    prefix = archive_prefix()
    found: dict[int, Stored] = {}
    for agent in [] if prefix is None else _names_in(f"{prefix}/agents"):
        path = f"{prefix}/agents/{agent}/{STORE}/{namespace}"
        if stored := read_stored(path):
            try:
                found[posix.stat(path).st_mtime_ns] = stored
            except OSError:  # the agent has forgotten it meanwhile
                continue
    return found[max(found)] if found else None


def read_stored(path: str) -> Stored | None:
    """Any pod can have the kubelet make an empty file or a directory there, which says nothing."""
    try:
        stored: Stored = load_json(files.read_private(path).decode())
        texts = [*stored["labels"].values(), *stored["pods"]]
        is_sound = stored["version"] == VERSION and all(isinstance(one, str) for one in texts)
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    return stored if is_sound else None


def _names_in(directory: str) -> list[str]:
    try:
        return posix.listdir(directory)
    except OSError:
        return []

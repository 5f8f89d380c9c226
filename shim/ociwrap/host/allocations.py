"""What device plugins have told the kubelet to mount, from the kubelet's own checkpoint."""

from __future__ import annotations

from ociwrap.base.lean import plain_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ociwrap.host.host import Host

# The kubelet writes it before it starts a container, and here whatever its --root-dir is.
_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
# Fields of ContainerAllocateResponse, and of its Mount, in the device plugins' api.proto.
_MOUNTS, _CONTAINER_PATH, _HOST_PATH, _READ_ONLY = 2, 1, 2, 3
_NUMBER, _BYTES = 0, 2


def allocated_mounts(host: Host, pod_uid: str, container: str) -> list[tuple[str, str, bool]]:
    """List each mount's source, its destination, and whether it is read-only.

    A checkpoint that is missing or not understood proves nothing, so the list is then empty.
    """
    from binascii import a2b_base64

    mounts = []
    try:
        for entry in plain_json(host.read_text(_CHECKPOINT) or "")["Data"]["PodDeviceEntries"]:
            if (entry["PodUID"], entry["ContainerName"]) == (pod_uid, container):
                answer = _fields(a2b_base64(entry["AllocResp"] or ""))
                mounts += [dict(_fields(data)) for number, data in answer if number == _MOUNTS]
        return [
            (one[_HOST_PATH].decode(), one[_CONTAINER_PATH].decode(), any(one.get(_READ_ONLY, b"")))
            for one in mounts
        ]
    except (ValueError, LookupError, TypeError):
        return []


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Split a message of Protocol Buffers. By hand, since `create` cannot afford a library."""
    at = 0
    while at < len(message):
        tag, start = _number_at(message, at)
        size, at = _number_at(message, start)
        if tag & 7 == _BYTES:
            start, at = at, at + size
        elif tag & 7 != _NUMBER:
            raise ValueError("no field of these messages has a fixed width")
        yield tag >> 3, message[start:at]


def _number_at(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        number |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return number, at

"""What device plugins have given each container, from the kubelet's own checkpoint.

The kubelet renames a whole new file into place when it admits a pod, before any of the pod's
containers is made. Its checksum is of Go's values and not of the text, so it is not checked.
"""

from __future__ import annotations

from ociwrap.base.lean import load_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from ociwrap.base.types import Json
    from ociwrap.host.host import Host

# The kubelet keeps to this directory, whatever its --root-dir is.
PLUGINS = "/var/lib/kubelet/device-plugins"
CHECKPOINT = f"{PLUGINS}/kubelet_internal_checkpoint"
# The kubelet writes all that it knows each time that a plugin lists its devices.
REWRITE = "restart the device plugin, so that the kubelet writes it again"
# The fields of ContainerAllocateResponse in the device plugins' api.proto, and of those in it.
_VARIABLES, _MOUNTS, _DEVICES, _ANNOTATIONS, _CDI_DEVICES = 1, 2, 3, 4, 5
_NAME, _VALUE = 1, 2
_CONTAINER_PATH, _HOST_PATH, _ACCESS = 1, 2, 3
# The wire types of Protocol Buffers.
_NUMBER, _BYTES, _FIXED_WIDTHS = 0, 2, {1: 8, 5: 4}


class NoCheckpoint(Exception):
    """The checkpoint proves nothing. The message is a clause that says why."""


class Allocation:
    """The answers of one or more plugins. Two resources may each set the same variable."""

    def __init__(self, entries: list[Json]) -> None:
        """Raises NoCheckpoint."""
        self.variables: list[tuple[str, str]] = []
        self.annotations: list[tuple[str, str]] = []
        self.mounts: list[tuple[str, str, bool]] = []  # source, destination, whether read-only
        self.devices: list[tuple[str, str]] = []  # the host's device node, and the access
        self.cdi_devices: list[str] = []
        for entry in entries:
            from binascii import a2b_base64

            try:
                self._add(a2b_base64(entry["AllocResp"] or "", strict_mode=True))
            except (ValueError, LookupError, TypeError):
                raise _not_understood("a plugin's answer in it cannot be decoded") from None

    def _add(self, answer: bytes) -> None:
        for number, data in _fields(answer):
            if number == _VARIABLES:
                self.variables.append(_pair(data))
            elif number == _ANNOTATIONS:
                self.annotations.append(_pair(data))
            elif number == _CDI_DEVICES:
                self.cdi_devices.append(_pair(data)[0])
            elif number == _MOUNTS:
                mount = dict(_fields(data))
                source, target = mount[_HOST_PATH].decode(), mount[_CONTAINER_PATH].decode()
                self.mounts.append((source, target, any(mount.get(_ACCESS, b""))))
            elif number == _DEVICES:
                device = dict(_fields(data))
                access = device.get(_ACCESS, b"").decode()
                self.devices.append((device[_HOST_PATH].decode(), access))


def read_entries(host: Host) -> list[Json]:
    """List an entry for each resource of each container. Raises NoCheckpoint and Unreadable.

    Those of pods that have ended stay until the kubelet next writes. No later pod has their uid.
    """
    text = host.read_text(CHECKPOINT)
    if text is None:
        raise NoCheckpoint(f"the kubelet's {CHECKPOINT} is missing")
    try:
        entries: list[Json] = load_json(text)["Data"]["PodDeviceEntries"] or []
        if all(entry["PodUID"] and entry["ContainerName"] for entry in entries):
            return entries
    except (ValueError, RecursionError):
        raise _not_understood("it is not JSON") from None
    except (LookupError, TypeError):
        pass
    raise _not_understood("it lists no PodDeviceEntries by PodUID and ContainerName")


def has_never_allocated(host: Host) -> bool:
    """Test for a node where no plugin has run yet, and so rightly no checkpoint is written."""
    return not set(host.list_directory(PLUGINS)) - {"kubelet.sock"}


def _not_understood(cause: str) -> NoCheckpoint:
    return NoCheckpoint(f"the kubelet's {CHECKPOINT} is not understood, as {cause}")


def _pair(message: bytes) -> tuple[str, str]:
    fields = dict(_fields(message))
    return fields.get(_NAME, b"").decode(), fields.get(_VALUE, b"").decode()


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Split a message of Protocol Buffers. By hand, since `create` cannot afford a library."""
    at = 0
    while at < len(message):
        tag, start = _number_at(message, at)
        if tag & 7 == _NUMBER:
            _, at = _number_at(message, start)
        elif tag & 7 == _BYTES:
            size, start = _number_at(message, start)
            at = start + size
        else:
            at = start + _FIXED_WIDTHS[tag & 7]
        if at > len(message):  # "1,23" that is cut short would name another GPU
            raise ValueError("the message ends within a field")
        yield tag >> 3, message[start:at]


def _number_at(message: bytes, at: int) -> tuple[int, int]:
    number = shift = 0
    while True:
        number |= (message[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if message[at - 1] < 0x80:
            return number, at

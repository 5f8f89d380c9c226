"""The entries of the lists under [devices]."""

import re
from typing import TypedDict

from ociwrap.base import globs
from ociwrap.linux.devices import ANY, LARGEST_MAJOR, LARGEST_MINOR
from ociwrap.oci.cdi_names import is_kind, is_qualified
from ociwrap.policy.values import BadValue, absolute_path, container_path, word

_NUMBER = r"(\*|[0-9]{1,10})"
_DEVICE_RULE = re.compile(rf"([abc])\s+{_NUMBER}\s*:\s*{_NUMBER}(?:\s+(\S+))?", re.IGNORECASE)
_GPU_ID = re.compile(r"all|[0-9]+(:[0-9]+)?|(GPU|MIG)-[\w/:.-]+|[0-9a-f:]+\.[0-7]", re.IGNORECASE)


class DevicePattern(TypedDict):
    """A path or glob; or, when the path is empty, a type and numbers."""

    path: str
    kind: str
    major: int
    minor: int
    access: str


class AddedDevice(TypedDict):
    host: str
    container: str
    access: str
    optional: bool


def device_pattern(value: object) -> DevicePattern:
    entry = word(value)
    if entry.startswith("/"):
        path, access = _split_mode(entry)
        return {"path": path, "kind": "a", "major": ANY, "minor": ANY, "access": access}
    found = _DEVICE_RULE.fullmatch(entry)
    if not found:
        raise BadValue('is neither an absolute path nor a rule such as "c 10:200 rw"')
    major, minor = (ANY if number == "*" else int(number) for number in found.group(2, 3))
    if major > LARGEST_MAJOR or minor > LARGEST_MINOR:
        raise BadValue(f"is no device: majors end at {LARGEST_MAJOR}, minors at {LARGEST_MINOR}")
    access = _mode(found[4] or "rwm")
    return {"path": "", "kind": found[1].lower(), "major": major, "minor": minor, "access": access}


def added_device(value: object) -> AddedDevice:
    """Parse HOST[:CONTAINER][:MODE][:optional], or a CDI name, which is kept as the host."""
    entry = word(value)
    if is_qualified(name := entry.removesuffix(":optional")):
        return {"host": name, "container": "", "access": "rwm", "optional": name != entry}
    if not entry.startswith("/"):
        raise BadValue('must be the absolute path of a device, or a CDI name as in "a.org/b=c"')
    paths, access = _split_mode(entry.removesuffix(":optional"))
    host, is_renamed, container = paths.partition(":/")
    if is_renamed and globs.is_pattern(host):
        raise BadValue("gives a pattern one path in the container; name one device, or no path")
    return {
        "host": absolute_path(host),
        "container": container_path("/" + container) if is_renamed else "",
        "access": access,
        "optional": entry.endswith(":optional"),
    }


def _split_mode(entry: str) -> tuple[str, str]:
    """Split PATH[:MODE]. Only letters are a mode, since /dev/char/195:0 has a colon too."""
    path, has_colon, last = entry.rpartition(":")
    if has_colon and (last.isalpha() or not last):
        entry, mode = path, _mode(last)
    else:
        mode = "rwm"
    if re.search(r"[,\s]", entry):
        raise BadValue("holds a comma or a space; give each device its own string, as PATH[:MODE]")
    return entry, mode


def _mode(letters: str) -> str:
    if not letters or set(letters.lower()) - set("rwm"):
        raise BadValue(f'has the mode "{letters}"; use one or more of the letters r, w and m')
    return "".join(letter for letter in "rwm" if letter in letters.lower())


def gpu_id(value: object) -> str:
    name = word(value)
    if not _GPU_ID.fullmatch(name):
        raise BadValue("is not a GPU's index, UUID or PCI address, nor a MIG device's name")
    return name.lower()


def cdi_kind(value: object) -> str:
    kind = word(value)
    if not is_kind(kind):
        raise BadValue('must be a CDI kind, as in "nvidia.com/gpu"')
    return kind

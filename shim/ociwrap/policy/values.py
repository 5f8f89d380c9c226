"""Plain values as people type them. A parser returns plain JSON data or raises BadValue.

`update` reads its flags with these, and cannot afford to import `re` or `decimal`.
"""

from __future__ import annotations

from ociwrap.base.lean import clean_path
from ociwrap.base.units import LARGEST_INT64, is_decimal, scaled
from ociwrap.linux import capabilities, sysctls
from ociwrap.oci.subject import CONTAINERD_PREFIX

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_UNLIMITED = (1 << 64) - 1
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_RLIMITS = (
    *("as", "core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue"),
    *("nice", "nofile", "nproc", "rss", "rtprio", "rttime", "sigpending", "stack"),
)
_RLIMITS_IN_BYTES = ("as", "core", "data", "fsize", "memlock", "msgqueue", "rss", "stack")


class BadValue(Exception):
    """A parser's refusal. Its message completes a sentence that starts with the value."""


def one_of(word: str, known: Iterable[str], what: str) -> str:
    if word in known:
        return word
    from ociwrap.base.spelling import nearest

    guess = nearest(word, known)
    remedy = f'did you mean "{guess}"?' if guess else "use one of " + ", ".join(known)
    raise BadValue(f"is not {what}; {remedy}")


def text(value: object) -> str:
    """Return a scalar exactly as written, since a variable may be empty or end in a space."""
    if isinstance(value, bool):
        return str(value).lower()
    is_number = hasattr(value, "as_integer_ratio")  # an int or a Decimal
    if not (isinstance(value, str) or is_number):
        raise BadValue("must be a string; put it in quotes")
    if "\0" in str(value):
        raise BadValue("holds a NUL character; remove it")
    return str(value)


def word(value: object) -> str:
    stripped = text(value).strip()
    if not stripped:
        raise BadValue("is empty; fill it in or remove it")
    if not stripped.isprintable():
        raise BadValue("holds a character that does not print; remove it")
    return stripped


def label(value: object) -> str:
    """Parse a name for people, which may hold a joiner as some emoji and scripts do."""
    word(text(value).replace("\u200c", "").replace("\u200d", ""))
    return text(value).strip()


def reason(value: object) -> str:
    """Parse the operator's words for a refusal, which is shown on one line."""
    if not isinstance(value, str):
        raise BadValue(
            'must be the reason, in quotes; to lift an earlier refusal, write reset = ["refuse"]'
        )
    return label(" ".join(value.split()))


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def pair(value: object) -> tuple[str, object]:
    name, has_value, rest = text(value).partition("=")
    if not has_value:
        raise BadValue("must have the form NAME=VALUE, or be a table")
    return name, rest


def boolean(value: object) -> bool:
    spelling = "" if isinstance(value, list | dict) else text(value).strip().lower()
    if spelling not in _BOOLEANS:
        raise BadValue("must be true or false")
    return _BOOLEANS[spelling]


class choice:
    def __init__(self, *allowed: str) -> None:
        self.allowed = allowed

    def __call__(self, value: object) -> str:
        spelling = text(value).strip().lower()
        if spelling not in self.allowed:
            raise BadValue("must be one of " + ", ".join(f'"{name}"' for name in self.allowed))
        return spelling


def integer(lowest: int, highest: int = LARGEST_INT64) -> Callable[[object], int]:
    def parse(value: object) -> int:
        spelling = text(value).strip().removesuffix(".0")
        digits = spelling[1:] if spelling.startswith(("+", "-")) else spelling
        if "." in digits or not is_decimal(digits) or not lowest <= int(spelling) <= highest:
            bounds = f"to {highest}" if highest < LARGEST_INT64 else "up"
            raise BadValue(f"must be a whole number from {lowest} {bounds}")
        return int(spelling)

    return parse


def size(value: object) -> int:
    """Parse a size into bytes. Units are powers of 1024, as in nerdctl, and `Gi` works too."""
    spelling = text(value).strip().lower().removesuffix("b")
    number = spelling.rstrip("kmgtpi")
    unit, number = spelling[len(number) :], number.removesuffix(" ")
    if not is_decimal(number) or unit[1:] not in ("", "i") or unit.startswith("i"):
        raise BadValue(
            'is not a size; write bytes, or a number and a unit, as in "512m" or "1.5Gi"'
        )
    count = scaled(number, 1024 ** " kmgtp".index(unit[:1] or " "))
    if count > LARGEST_INT64:
        raise BadValue("is too large; the most is just under 8192p")
    return count


def absolute_path(value: object) -> str:
    path = word(value)
    if not path.startswith("/"):
        raise BadValue('must be an absolute path; start it with "/"')
    return path


def container_path(value: object) -> str:
    path = clean_path(absolute_path(value))
    if path == "/":
        raise BadValue("names the container's root; choose a path below it")
    return path


def program(value: object) -> str:
    name = word(value)
    if "/" in name and not name.startswith("/"):
        raise BadValue("must be an absolute path, or a bare name to look for on PATH")
    return name


def glob(value: object) -> str:
    """Parse a pattern. Between brackets it may hold what would otherwise be taken for a slip."""
    pattern = text(value).strip()
    bracketed = {at + 1 for at in range(len(pattern)) if pattern[at : at + 3 : 2] == "[]"}
    if "," in word("".join(char for at, char in enumerate(pattern) if at not in bracketed)):
        raise BadValue(
            'holds a comma; give each name its own string, as in ["a", "b"], '
            "or write [,] for a comma in a name"
        )
    return pattern


def capability(value: object) -> str:
    return one_of(word(value).upper().removeprefix("CAP_"), capabilities.NAMES, "a capability")


def capability_or_all(value: object) -> str:
    return "ALL" if word(value).upper() == "ALL" else capability(value)


def apparmor_profile(value: object) -> str:
    if (name := word(value)) == "runtime/default" or name.startswith("localhost/"):
        raise BadValue(
            "is how a pod asks for a profile; write the profile's own name, such as "
            '"cri-containerd.apparmor.d"'
        )
    return name


def apparmor_pattern(value: object) -> str:
    apparmor_profile(value)
    return glob(value)


def selinux_pattern(value: object) -> str:
    if text(value).count(":") not in (0, 2):
        raise BadValue('must be a type, such as "spc_t", or USER:ROLE:TYPE with no level')
    return glob(value).removeprefix("system_u:system_r:")


def variable_pattern(value: object) -> str:
    variable_name(value)
    return glob(value)


def host_pattern(value: object) -> str:
    pattern = glob(value)
    absolute_path(pattern[0])
    return clean_path(pattern)


def system_bind(value: object) -> str:
    """Parse PATH:ro or PATH:rw. The mode is never guessed, since one gives far more."""
    if not isinstance(value, str):
        raise BadValue('must be a list such as ["/var/log:ro"]; the switch is gates.system-binds')
    path, _, mode = text(value).strip().rpartition(":")
    if mode.strip().lower() not in ("ro", "rw"):
        raise BadValue('must end in ":ro" or ":rw", as in "/var/log:ro"')
    if ":/" in path:
        raise BadValue('takes no destination; name only the host\'s path, as in "/var/log:ro"')
    return f"{host_pattern(path)}:{mode.strip().lower()}"


def container_pattern(value: object) -> str:
    if (pattern := host_pattern(value)) == "/":
        raise BadValue("names the container's root; choose a path below it")
    return pattern


def size_with_unit(value: object) -> int:
    count = size(value)
    if count < 1024:
        raise BadValue(f'is only {count} bytes; add a unit, as in "64m"')
    return count


def sysctl_pattern(value: object) -> str:
    return sysctls.dotted(glob(value))


def log_file(value: object) -> str:
    return "off" if text(value).strip().lower() in ("", "off", "false") else absolute_path(value)


def sysctl(name: str, value: object) -> tuple[str, str]:
    name = sysctls.dotted(variable_name(name))
    if not sysctls.namespace_of(name) or "" in name.replace("/", ".").split("."):
        raise BadValue(
            "is not a sysctl of a container's own; those are net.*, fs.mqueue.*, kernel.shm*, "
            "kernel.msg*, kernel.sem, kernel.domainname and user.*"
        )
    if isinstance(value, bool):
        return name, "1" if value else "0"
    return name, text(value)


def annotation(name: str, value: object) -> tuple[str, str]:
    if word(name).startswith(CONTAINERD_PREFIX):
        raise BadValue("says who a container is, which only containerd may; remove it")
    return word(name), text(value)


def variable_name(value: object) -> str:
    name = word(value)
    if "=" in name:
        raise BadValue('cannot be a name, since it holds "="')
    return name


def variable(name: str, value: object) -> tuple[str, str]:
    return variable_name(name), text(value)


def rlimit(name: str, value: object) -> tuple[str, list[int]]:
    """Parse an rlimit's name and its SOFT:HARD, or one value for both."""
    name = one_of(name.strip().lower().removeprefix("rlimit_"), _RLIMITS, "an rlimit")
    parse = size if name in _RLIMITS_IN_BYTES else integer(0)
    parts = [part.strip().lower() for part in text(value).split(":", 1)]
    limits = [_UNLIMITED if p in ("unlimited", "infinity", "-1") else parse(p) for p in parts]
    if limits[0] > limits[-1]:
        raise BadValue("has a soft limit above its hard limit; the order is SOFT:HARD")
    return name, [limits[0], limits[-1]]

"""Getting at the parts of a spec that the reader has checked. A null member counts as absent."""

from __future__ import annotations

from ociwrap.lean import clean_path, is_within

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Json = dict[str, Any]


def lookup(spec: Json, path: str) -> Any:
    """The value at a dotted path, or None."""
    value: Any = spec
    for key in path.split("."):
        value = value.get(key)
        if value is None:
            break
    return value


def items(spec: Json, path: str) -> list[Any]:
    return lookup(spec, path) or []


def assign(spec: Json, path: str, value: object) -> None:
    *parents, last = path.split(".")
    for key in parents:
        if spec.get(key) is None:
            spec[key] = {}
        spec = spec[key]
    spec[last] = value


def ensure(spec: Json, path: str, empty: list[Any] | Json) -> Any:
    """The array or object at the path, which is made if it is absent."""
    if lookup(spec, path) is None:
        assign(spec, path, empty)
    return lookup(spec, path)


def environment(spec: Json) -> dict[str, str]:
    """Of two entries for one name the last counts, as in runc."""
    return dict(entry.partition("=")[::2] for entry in items(spec, "process.env"))


def set_variable(spec: Json, name: str, value: str) -> bool:
    """Leaves one entry, since getenv under crun may find the first. Returns whether it changed."""
    entries = items(spec, "process.env")
    others = [entry for entry in entries if entry.partition("=")[0] != name]
    if len(entries) == len(others) + 1 and f"{name}={value}" in entries:
        return False
    assign(spec, "process.env", [*others, f"{name}={value}"])
    return True


def namespace(spec: Json, kind: str) -> tuple[int, Json] | None:
    for index, entry in enumerate(items(spec, "linux.namespaces")):
        if entry["type"] == kind:
            return index, entry
    return None


def is_bind(mount: Json) -> bool:
    """The options decide, whatever the type says."""
    options = mount.get("options") or ()
    return "bind" in options or "rbind" in options or mount.get("type") == "bind"


def is_read_only(mount: Json) -> bool:
    last = [option for option in mount.get("options") or () if option in ("ro", "rw", "rrw", "rro")]
    return bool(last) and last[-1] in ("ro", "rro") and "rrw" not in last


def bind_sources(mount: Json, bundle: str) -> list[str]:
    """runc cleans a relative source before following links, and crun does not: both are judged."""
    source = mount.get("source") or ""
    if source.startswith("/"):
        return [source]
    return list(dict.fromkeys((clean_path(f"{bundle}/{source}"), f"{bundle}/{source}")))


def destination(mount: Json) -> str:
    return clean_path(mount["destination"])


def mounts_at(spec: Json, path: str) -> list[Json]:
    return [mount for mount in items(spec, "mounts") if destination(mount) == path]


def remove_mount(spec: Json, mount: Json) -> None:
    spec["mounts"] = [other for other in spec["mounts"] if other is not mount]


def insert_mount(spec: Json, mount: Json) -> None:
    """Puts it last, or just before the mounts that it would hide. Others keep their order."""
    mounts = ensure(spec, "mounts", [])
    position = len(mounts)
    for index in reversed(range(len(mounts))):
        other = destination(mounts[index])
        if is_within(mount["destination"], other):
            break
        if is_within(other, mount["destination"]):
            position = index
    mounts.insert(position, mount)


def runtime_annotations(spec: Json) -> list[str]:
    """Those on which runc or crun acts: they set unit properties, load code, or name files."""
    return [
        name
        for name in spec.get("annotations") or ()
        if name.startswith(("org.systemd.property.", "run.oci.", "org.criu.")) or name == "bundle"
    ]


def deep_copy(table: Json) -> Json:
    def copy_value(value: object) -> object:
        if isinstance(value, list):
            return [copy_value(item) for item in value]
        return deep_copy(value) if isinstance(value, dict) else value

    return {key: copy_value(value) for key, value in table.items()}

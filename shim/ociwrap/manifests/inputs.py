"""Tells bundles from manifests, among files, folders and standard input."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ociwrap.base import files
from ociwrap.base.errors import Failure
from ociwrap.base.text import decode
from ociwrap.oci.bundle import Bundle

LARGEST_MANIFEST = 256 * files.MIB
_YAML = (".yaml", ".yml")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_OBJECTS_KEY = re.compile(r"""[{,]\s*["']?(apiVersion|kind|metadata|spec)["']?\s*:""")


@dataclass(frozen=True)
class ConfigInput:
    data: bytes
    name: str  # for messages
    directory: str
    bundle: Bundle | None


@dataclass(frozen=True)
class ManifestInput:
    text: str
    name: str


def name_of(source: str) -> str:
    return "standard input" if source == "-" else source


def files_of(source: str) -> list[str]:
    """List the manifests in a folder and below it. Anything else stands for itself."""
    if not os.path.isdir(source) or _is_plainly_a_bundle(source):
        return [source]
    # An application's own config.json may lie beside its manifests.
    found = list(_walk(source))
    return [source] if found in ([], [os.path.join(source, "config.json")]) else found


def _is_plainly_a_bundle(folder: str) -> bool:
    config = os.path.join(folder, "config.json")
    try:
        data = files.read_file(config)[0]
    except OSError:
        return os.path.lexists(config)
    return b'"ociVersion"' in data or os.path.isdir(os.path.join(folder, "rootfs"))


def _walk(folder: str) -> Iterator[str]:
    def fail(error: OSError) -> None:
        raise Failure(f"cannot read {error.filename}: {error.strerror}; make it readable")

    seen = set()
    for directory, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if (real := os.path.realpath(directory)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if kustomization := next((name for name in _KUSTOMIZATIONS if name in names), None):
            folders.clear()  # all that is here is a part of it, and means nothing alone
            yield os.path.join(directory, kustomization)
            continue
        for name in sorted(names):
            if name.lower().endswith((*_YAML, ".json")) and not name.startswith("."):
                yield os.path.join(directory, name)


def _read_bundle(source: str) -> ConfigInput:
    bundle = Bundle(source) if os.path.isdir(source) else Bundle(*os.path.split(source))
    return ConfigInput(bundle.original, bundle.config_path, bundle.directory, bundle)


def read_input(source: str, is_bundle: bool, is_in_folder: bool) -> ConfigInput | ManifestInput:
    # A pipe is read only where it is plainly meant: in a bundle it would hang.
    is_stream = source in ("-", "/dev/stdin") or source.startswith("/dev/fd/")
    if is_bundle and not is_stream:
        return _read_bundle(source)
    name = name_of(source)
    is_manifest = is_in_folder or source.lower().endswith(_YAML)
    try:
        if is_stream:
            fd = 0 if source == "-" else os.open(source, os.O_RDONLY)
            data = files.read_all(fd, LARGEST_MANIFEST)
        else:
            data = files.read_file(source, LARGEST_MANIFEST)[0]
    except OSError as error:
        if is_stream or is_manifest:
            raise Failure(f"cannot read {name}: {error.strerror}") from None
        return _read_bundle(source)
    text = decode(data, name)
    if not is_stream:
        _insist_that_it_is_built(source, text)
    if not is_bundle and (is_manifest or _is_manifest(text, source)):
        return ManifestInput(text, name)
    if not is_stream:
        return _read_bundle(source)
    if len(data) > files.LARGEST_FILE:
        limit = files.LARGEST_FILE // files.MIB
        raise Failure(f"cannot read {name}: larger than the limit of {limit} MiB")
    return ConfigInput(data, name, os.getcwd(), None)


def _insist_that_it_is_built(path: str, text: str) -> None:
    """Building is left to the user's own tools, since it may fetch bases and run plugins."""
    folder, name = os.path.split(path)
    if name in _KUSTOMIZATIONS:
        what, build = "a kustomization", f"kubectl kustomize {shlex.quote(folder or '.')}"
    elif "{{" in text and (chart := _chart_around(path)):
        what, build = "a chart's template", f"helm template {shlex.quote(chart)}"
    else:
        return
    remedy = f"with the same flags, run {build} | ociwrap spec --check -"
    raise Failure(f"{path}: {what} must be built first; {remedy}")


def _chart_around(path: str) -> str | None:
    templates = (folder for folder in Path(path).parents if folder.name == "templates")
    return next((str(f.parent) for f in templates if (f.parent / "Chart.yaml").exists()), None)


def _is_manifest(text: str, source: str) -> bool:
    """A config is one JSON object, and has an ociVersion where a manifest has a kind."""
    if not re.match(r"\s*\{", text):
        return os.path.basename(source) != "config.json"
    if not _OBJECTS_KEY.search(text):
        return False
    try:
        return '"ociVersion"' not in text or "ociVersion" not in json.loads(text)
    except (ValueError, RecursionError):
        return False

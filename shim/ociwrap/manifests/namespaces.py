"""The labels of each namespace, from the Namespace objects anywhere in a command's inputs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from ociwrap.base.errors import Failure
from ociwrap.base.yaml_tree import Fault
from ociwrap.manifests.documents import read_objects
from ociwrap.manifests.fields import Field
from ociwrap.manifests.inputs import ConfigInput, ManifestInput, files_of, read_input
from ociwrap.policy.label_values import label_pair
from ociwrap.policy.select import NAME_KEY
from ociwrap.policy.values import BadValue

Labels = Mapping[str, str]


class Namespaces:
    def __init__(self, usual: Labels | None = None) -> None:
        """`usual` are the labels of a namespace that has no object, if those are known."""
        self._usual = usual
        self._found: dict[str, Labels | None] = {}  # None if its objects disagree, or are faulty
        self._streams: dict[str, ConfigInput | ManifestInput | Failure] = {}
        self.faults: dict[str, list[Fault]] = defaultdict(list)  # by file

    def labels_of(self, namespace: str) -> Labels | None:
        found = self._found.get(namespace)
        return self._usual if found is None else found

    def gather(self, sources: Iterable[str]) -> None:
        """Read every input ahead. What else is wrong with one is said when it is judged."""
        for source in sources:
            with suppress(Failure):
                for path in files_of(source):
                    with suppress(Failure, MemoryError):
                        self._gather_file(path, is_in_folder=path != source)

    def read(self, path: str, is_bundle: bool, is_in_folder: bool) -> ConfigInput | ManifestInput:
        """Do as `read_input`, though a pipe may have been emptied by `gather`."""
        given = self._streams.pop(path, None) or read_input(path, is_bundle, is_in_folder)
        if isinstance(given, Failure):
            raise given
        return given

    def _gather_file(self, path: str, is_in_folder: bool) -> None:
        given: ConfigInput | ManifestInput | Failure
        try:
            given = read_input(path, False, is_in_folder)
        except Failure as failure:
            given = failure
        if path == "-" or path.startswith("/dev/"):
            self._streams.setdefault(path, given)
        if isinstance(given, ManifestInput) and "Namespace" in given.text:
            self.faults[path] = []
            for top in _namespace_objects(given.text):
                self._take(top, self.faults[path])

    def _take(self, top: Field, faults: list[Fault]) -> None:
        name, labels = "", None
        try:
            name = top["metadata"]["name"].text()
            members = top["metadata"]["labels"].members().items()
            labels = {key: _value_of(key, field) for key, field in members if key != NAME_KEY}
        except Fault as fault:
            faults.append(fault)
        self._found[name] = labels if self._found.get(name, labels) == labels else None


def _value_of(key: str, field: Field) -> str:
    try:
        return label_pair(key, field.text())[key]
    except BadValue as cause:
        raise field.fault(f"is faulty: {cause}") from None


def _namespace_objects(text: str) -> Iterator[Field]:
    for tree in read_objects(text):
        pending = [] if isinstance(tree, Fault) else [Field(tree)]
        while pending:
            top = pending.pop()
            with suppress(Fault):
                kind = "List" if top.is_list else top["kind"].text()
                if kind == "NamespaceList":
                    yield from (item.as_top() for item in top["items"].items())
                elif kind == "List":
                    items = top if top.is_list else top["items"]
                    pending += [item.as_top() for item in items.items()]
                elif kind == "Namespace" and "/" not in top["apiVersion"].text():
                    yield top

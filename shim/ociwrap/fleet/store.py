"""What an agent keeps on its node for the next one. docs/architecture.md has the format."""

import base64
import hashlib
import json
import time
from dataclasses import dataclass, field
from pathlib import Path

from ociwrap.base import files
from ociwrap.base.errors import complain
from ociwrap.base.types import Json
from ociwrap.fleet import node

VERSION = 1
NAME = "state.json"
POLICY = "policy.toml"
_MOST_HASHES = 500


@dataclass(frozen=True)
class Revision:
    """A policy, the files that come with it, and whether it is for pods that name no class."""

    files: dict[str, bytes]
    is_default: bool
    number: int = field(default=0, compare=False)  # of Helm's release, or else 0

    @property
    def digest(self) -> str:
        """The chart's _helpers.tpl computes the same."""
        lines = (f"{hashlib.sha256(self.files[n]).hexdigest()} {n}\n" for n in sorted(self.files))
        return hashlib.sha256("".join(lines).encode()).hexdigest()[:16]


@dataclass
class Store:
    path: str
    revision: Revision | None = None  # the last good one
    release: str = ""
    hashes: list[str] = field(default_factory=list)  # of every policy that was in force
    since: float = field(default_factory=time.time)  # when that list began
    has_registered: bool = False
    gives_up_default: bool = False
    restarts: int = 0  # of the engine, since it last stayed as it should be
    restarted: float = 0.0
    _saved: object = field(default=None, compare=False)

    @classmethod
    def load(cls, directory: str) -> "Store":
        """Start anew if the file is missing or damaged, since the agent must run regardless."""
        path = f"{directory}/{NAME}"
        try:
            stored = json.loads(files.read_private(str(node.path(path))))
            if stored["version"] != VERSION:
                raise ValueError(f"it is of version {stored['version']}")
            store = cls(path)
            for name, blank in store._plain_members().items():
                setattr(store, name, type(blank)(stored[name]))
            if revision := stored["revision"]:
                contents = {Path(n).name: base64.b64decode(d) for n, d in revision["files"].items()}
                if POLICY not in contents:
                    raise KeyError(POLICY)
                store.revision = Revision(contents, revision["is_default"], int(revision["number"]))
        except FileNotFoundError:
            return cls(path)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            complain(f"cannot read {path}, so it is made anew: {error!r}")
            return cls(path)
        return store

    def _plain_members(self) -> Json:
        return {k: v for k, v in vars(self).items() if k not in ("path", "revision", "_saved")}

    def note_hash(self, policy_hash: str) -> None:
        if policy_hash not in self.hashes:
            self.hashes = [*self.hashes[-_MOST_HASHES:], policy_hash]

    def save(self) -> None:
        """Write the file, unless it is as it was last written."""
        if self._saved == self._snapshot():
            return
        stored = {"version": VERSION, **self._plain_members(), "revision": None}
        if revision := self.revision:
            contents = {n: base64.b64encode(data).decode() for n, data in revision.files.items()}
            stored["revision"] = vars(revision) | {"files": contents}
        node.write(self.path, json.dumps(stored).encode() + b"\n")
        self._saved = self._snapshot()

    def _snapshot(self) -> object:
        number = self.revision and self.revision.number  # which revisions are not compared by
        return self._plain_members(), self.revision, number, node.stamps([self.path])

"""The policy of this call, from its cache: parsing TOML costs more than all of `create`."""

from __future__ import annotations

from ociwrap.base import cache, files
from ociwrap.base.call import variable
from ociwrap.base.lean import digest
from ociwrap.policy.names import LARGEST_POLICY, choose_policy

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ociwrap.policy.types import Policy


def current_policy() -> Policy:
    name, absent = choose_policy()
    stem = variable("OCIWRAP_POLICY_STEM")
    policy = cached_policy(name, stem and f"{stem}.cache")
    if absent:
        policy["sources"].append({"path": absent, "stamp": files.stamp(None), "digest": ""})
    return policy


def cached_policy(name: str, path: str | None = None) -> Policy:
    path, key = path or cache.path_for("policy", name), [name, cache.code_stamps(__file__)]
    policy = _read_cache(path, key)
    if not policy:
        from ociwrap.policy.loader import load_policy

        policy = load_policy(name).compile()
        cache.write(path, key, policy)
    return policy


def _read_cache(path: str | None, key: object) -> Policy | None:
    """Return the cached policy, unless one of its files has changed."""
    policy: Policy | None = cache.read(path, key)
    # Compare contents, since a quick edit can leave a file's size and times the same.
    try:
        for source in policy["sources"] if policy else ():
            data, status = files.read_file(source["path"], LARGEST_POLICY)
            if digest(data) != source["digest"]:
                return None
            source["stamp"] = files.stamp(status)
    except OSError:
        return None
    return policy

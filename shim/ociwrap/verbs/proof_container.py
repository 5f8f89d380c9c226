"""The container by which `doctor` has Docker or podman show that it calls ociwrap.

`create` answers it with a failure, so whoever imitates it gains nothing. Its mark is its program,
since an older Docker passes no annotations on. The other end is doctor/called.py.
"""

from ociwrap.oci.access import items
from ociwrap.oci.bundle import Bundle
from ociwrap.oci.reader import Reader
from ociwrap.oci.schema import CONFIG

PROGRAM = "/ociwrap.proof"
REACHED = "this container only shows that the engine calls ociwrap"


def is_proof_container(bundle: Bundle) -> bool:
    """Read the config itself, which a policy whose mode is off never does."""
    if PROGRAM.encode() not in bundle.original:
        return False
    spec = Reader(bundle.config_path).read(bundle.original, CONFIG)
    return items(spec, "process.args") == [PROGRAM]


def answer_under(policy_name: str) -> str:
    return f"{REACHED} under the policy {policy_name}; nothing was started"

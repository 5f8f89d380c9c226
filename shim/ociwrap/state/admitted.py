"""Notes an admitted process file and its edited form, so that the launcher can repeat the decision.

launcher/admitted.c has the format.
"""

from ociwrap.base import files
from ociwrap.base.call import variable

# A container has at most three probes. The rest leaves room for `kubectl exec`.
_MOST_KEPT = 8
_LARGEST_LIST = files.MIB


def remember(
    container_id: str, record_stamp: str, superseded: tuple[str, ...], process: bytes, edited: bytes
) -> None:
    """Note a decision under the record that has this stamp. `edited` is empty for no edit."""
    path = f"{variable('OCIWRAP_RECORDS')}.admitted/{container_id}"
    header = [f"2 {record_stamp}".encode(), " ".join(superseded).encode()]
    try:
        earlier = files.read_private(path).split(b"\0")[:-1]
    except OSError:
        earlier = []
    kept = [*(earlier[2:] if earlier[:2] == header else ()), process, edited][-2 * _MOST_KEPT :]
    while len(data := b"\0".join([*header, *kept, b""])) > _LARGEST_LIST:
        del kept[:2]
    if kept and b"\0" not in process:
        files.write_if_possible(path, data)

"""Text files as editors and shells save them."""

import codecs

from ociwrap.base.errors import Failure


def decode(data: bytes, label: str) -> str:
    """PowerShell's `>` writes UTF-16, and Notepad a byte-order mark."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise Failure(f"{label}:{line}: not valid UTF-8; save it as UTF-8") from None

"""Compile the judged verbs' modules into one file. Usage: preload.py PACKAGE_DIR OUTPUT_DIR"""

import marshal
import sys
from hashlib import blake2b
from pathlib import Path

_PACKAGES = (
    "base",
    "linux",
    "oci",
    "host",
    "decision",
    "steps",
    "nvidia",
    "judge",
    "state",
    "verbs",
)
_PATTERNS = (
    *(f"{package}/**/*.py" for package in _PACKAGES),
    *(
        f"policy/{name}.py"
        for name in (
            "__init__",
            "current",
            "names",
            "exec_keys",
            "runtime",
            "select",
            "risks",
            "key_risks",
        )
    ),
    "entry.py",
)


def module_name(relative: str) -> str:
    return "ociwrap." + relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def main(package: Path, output: Path) -> None:
    """The file is the length of an index, the index, and then each module's code."""
    modules, codes = {}, b""
    for path in sorted(path for pattern in _PATTERNS for path in package.glob(pattern)):
        relative, source = path.relative_to(package).as_posix(), path.read_bytes()
        code = marshal.dumps(compile(source, f"ociwrap/{relative}", "exec", dont_inherit=True))
        checksum = blake2b(source, digest_size=16).digest()
        modules[module_name(relative)] = relative, len(source), checksum, len(codes), len(code)
        codes += code
    index = marshal.dumps(modules)
    output.mkdir(exist_ok=True)
    (output / f"wholesale.{sys.implementation.cache_tag}.bin").write_bytes(
        len(index).to_bytes(4) + index + codes
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

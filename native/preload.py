"""Compile the judged verbs' modules into one file. Usage: preload.py PACKAGE_DIR OUTPUT_DIR"""

import __future__

import ast
import marshal
import sys
from pathlib import Path

_PATTERNS = ("*.py", "spec/*.py", "steps/*.py", "verbs/*.py", "nvidia/*.py", "image/*.py")
_OF_POLICY = ("policy/__init__.py", "policy/current.py", "policy/select.py")


def compiled(path: Path, name: str) -> bytes:
    """Without the import of __future__, which alone costs as much as five small modules."""
    tree = ast.parse(path.read_bytes())
    kept = [node for node in tree.body if getattr(node, "module", None) != "__future__"]
    flags = __future__.annotations.compiler_flag if len(kept) < len(tree.body) else 0
    tree.body = kept
    return marshal.dumps(compile(tree, name, "exec", flags, dont_inherit=True))


def main(package: Path, output: Path) -> None:
    modules = {}
    for path in sorted(
        path for pattern in _PATTERNS + _OF_POLICY for path in package.glob(pattern)
    ):
        relative = path.relative_to(package).as_posix()
        name = "ociwrap." + relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        modules[name] = relative, path.stat().st_size, compiled(path, f"ociwrap/{relative}")
    output.mkdir(exist_ok=True)
    (output / f"preloaded.{sys.implementation.cache_tag}.bin").write_bytes(marshal.dumps(modules))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

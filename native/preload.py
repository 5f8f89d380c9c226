"""Compile the judged verbs' modules into one file. Usage: preload.py PACKAGE_DIR OUTPUT_DIR"""

import __future__

import ast
import marshal
import sys
from pathlib import Path

_PATTERNS = ("*.py", "spec/*.py", "steps/*.py", "verbs/*.py", "nvidia/*.py", "image/*.py")
_OF_POLICY = ("policy/__init__.py", "policy/current.py", "policy/select.py")


def lighten(tree: ast.Module) -> None:
    """Nothing reads a docstring or a function's annotations at run time."""
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
        elif isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)) and ast.get_docstring(
            node
        ):
            node.body[0] = ast.copy_location(ast.Pass(), node.body[0])


def compiled(path: Path, name: str) -> bytes:
    """Without the import of __future__, which alone costs as much as five small modules."""
    tree = ast.parse(path.read_bytes())
    kept = [node for node in tree.body if getattr(node, "module", None) != "__future__"]
    flags = __future__.annotations.compiler_flag if len(kept) < len(tree.body) else 0
    tree.body = kept
    lighten(tree)
    return marshal.dumps(compile(tree, name, "exec", flags, dont_inherit=True))


def main(package: Path, output: Path) -> None:
    """The file is the length of an index, the index, and then each module's code."""
    modules, codes = {}, b""
    for path in sorted(
        path for pattern in _PATTERNS + _OF_POLICY for path in package.glob(pattern)
    ):
        relative = path.relative_to(package).as_posix()
        name = "ociwrap." + relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        code = compiled(path, f"ociwrap/{relative}")
        modules[name] = relative, path.stat().st_size, len(codes), len(code)
        codes += code
    index = marshal.dumps(modules)
    output.mkdir(exist_ok=True)
    (output / f"preloaded.{sys.implementation.cache_tag}.bin").write_bytes(
        len(index).to_bytes(4) + index + codes
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

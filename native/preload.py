"""Compile the judged verbs' modules into one file. Usage: preload.py PACKAGE_DIR OUTPUT_DIR"""

import ast
import marshal
import re
import sys
from hashlib import blake2b
from itertools import accumulate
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
# Such a module is too slow for `create` anyway.
_NEEDS_ANNOTATIONS = re.compile(rb"^(from|import) (typing|dataclasses)\b", re.MULTILINE)


class Lightener(ast.NodeTransformer):
    """Removes what nothing reads at run time: docstrings, annotations and type-only blocks."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if isinstance(node.value, ast.Constant) else node

    def visit_If(self, node: ast.If) -> ast.AST:
        return ast.Pass() if ast.unparse(node.test) == "TYPE_CHECKING" else self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        plain = ast.Assign([node.target], node.value) if node.value else ast.Pass()
        return ast.copy_location(plain, node)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        # This one alone costs as much as five small modules.
        return ast.Pass() if node.module == "__future__" else node


def module_name(relative: str) -> str:
    return "ociwrap." + relative.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def bind_imports(tree: ast.Module, known: dict[str, str]) -> tuple[str, ...]:
    """Turn each top-level import from a known module into a look-up, which is much faster.

    Return the modules that must be loaded first, each package before its modules.
    """
    needed: list[str] = []
    body: list[ast.stmt] = []
    for node in tree.body:
        body.append(node)
        if isinstance(node, ast.ImportFrom) and (module := known.get(node.module or "")):
            members = [f"{module}.{one.name}" for one in node.names]
            needed += [*accumulate(module.split("."), "{}.{}".format), *members]
            is_package = any(name.startswith(f"{module}.") for name in known)
            if not is_package or set(members) <= known.keys():
                found = f"_modules[{module!r}]"  # preloaded.py puts sys.modules there
                lines = [f"{one.asname or one.name} = {found}.{one.name}" for one in node.names]
                body[-1:] = ast.parse("\n".join(lines)).body
    tree.body = body
    return tuple(dict.fromkeys(known[name] for name in needed if name in known))


def main(package: Path, output: Path) -> None:
    """The file is the length of an index, the index, and then each module's code."""
    sources = {}
    for path in sorted(path for pattern in _PATTERNS for path in package.glob(pattern)):
        if not _NEEDS_ANNOTATIONS.search(source := path.read_bytes()):
            sources[path.relative_to(package).as_posix()] = source
    names = {name: name for name in map(module_name, sources)}  # so marshal writes each once
    modules, codes = {}, b""
    for name, (relative, source) in zip(names, sources.items(), strict=True):
        tree = ast.fix_missing_locations(Lightener().visit(ast.parse(source)))
        imports = bind_imports(tree, names)
        code = marshal.dumps(compile(tree, f"ociwrap/{relative}", "exec", dont_inherit=True))
        checksum = blake2b(source, digest_size=16).digest()
        modules[name] = relative, len(source), checksum, len(codes), len(code), imports
        codes += code
    index = marshal.dumps(modules)
    output.mkdir(exist_ok=True)
    (output / f"wholesale.{sys.implementation.cache_tag}.bin").write_bytes(
        len(index).to_bytes(4) + index + codes
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

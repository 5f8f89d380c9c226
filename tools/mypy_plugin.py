"""Makes mypy check three things that it would let pass, each of which can switch a gate off.

`spec.get("misspelt")` on a TypedDict becomes an error. The dotted path that is given to `lookup`,
`items`, `assign` or `ensure` must lead through the first argument's type, and types the value.
The name of a policy's key, table or resource option must be one that `Settings` has.
"""

import re
from collections.abc import Callable
from functools import partial

from mypy.nodes import Expression, TypeInfo
from mypy.plugin import AnalyzeTypeContext, FunctionSigContext, MethodContext, Plugin
from mypy.plugins.default import DefaultPlugin
from mypy.typeops import make_simplified_union, try_getting_str_literals
from mypy.types import (
    AnyType,
    CallableType,
    LiteralType,
    NoneType,
    Type,
    TypedDictType,
    UnionType,
    get_proper_type,
)

_ACCESSORS = {f"ociwrap.oci.access.{name}" for name in ("lookup", "items", "assign", "ensure")}
_SETTINGS = "ociwrap.policy.settings"
# For each type of name, the part of a key that is such a name.
_NAMES = {
    f"{_SETTINGS}.KeyName": r"(.+)",
    f"{_SETTINGS}.TableName": r"(.+)\.[^.]+",
    f"{_SETTINGS}.ResourceOption": r"force\.resources\.(.+)",
}


def _name(table: Type) -> str:
    found = get_proper_type(table)
    return found.fallback.type.name if isinstance(found, TypedDictType) else "The first argument"


def _check_get(usual: Callable[[MethodContext], Type], context: MethodContext) -> Type:
    if isinstance(context.type, TypedDictType) and context.args[0]:
        names = try_getting_str_literals(context.args[0][0], context.arg_types[0][0])
        if names is None:
            context.api.fail("The key must be a string literal", context.context)
        for name in set(names or ()) - context.type.items.keys():
            context.api.fail(f'{_name(context.type)} has no key "{name}"', context.context)
    return usual(context)


def _type_at(root: Type, path: str) -> Type | None:
    for name in path.split("."):
        found = get_proper_type(root)
        # Of `lookup(...) or {}`, and of a member that may be null, the TypedDict is what counts.
        choices = map(get_proper_type, found.items) if isinstance(found, UnionType) else [found]
        table = next((one for one in choices if isinstance(one, TypedDictType)), None)
        if table is None or name not in table.items:
            return None
        root = table.items[name]
    return root


def _typed_signature(context: FunctionSigContext) -> CallableType:
    signature = context.default_signature
    arguments: list[Expression] = [given[0] for given in context.args if given]
    root, path_type = map(context.api.get_expression_type, arguments[:2])
    if isinstance(get_proper_type(root), AnyType):  # as within the accessors themselves
        return signature
    paths = try_getting_str_literals(arguments[1], path_type)
    if paths is None:
        context.api.fail("The path must be a string literal", context.context)
        return signature
    types = []
    for path in paths:
        if (found := _type_at(root, path)) is None:
            context.api.fail(f'{_name(root)} has no field "{path}"', context.context)
            return signature
        types.append(found)
    value = make_simplified_union(types)
    if len(arguments) == 3:
        signature = signature.copy_modified(arg_types=[*signature.arg_types[:2], value])
    if signature.name == "lookup":
        return signature.copy_modified(ret_type=make_simplified_union([value, NoneType()]))
    return signature if signature.name == "assign" else signature.copy_modified(ret_type=value)


class SpecPaths(Plugin):
    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        return partial(self._names, _NAMES[fullname]) if fullname in _NAMES else None

    def _names(self, pattern: str, context: AnalyzeTypeContext) -> Type:
        settings = self.lookup_fully_qualified(f"{_SETTINGS}.Settings")
        assert settings and isinstance(settings.node, TypeInfo) and settings.node.typeddict_type
        keys = settings.node.typeddict_type.items
        names = {found[1] for key in keys if (found := re.fullmatch(pattern, key))}
        text = context.api.named_type("builtins.str", [])
        return UnionType([LiteralType(name, text) for name in sorted(names)])

    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], CallableType] | None:
        return _typed_signature if fullname in _ACCESSORS else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        usual = DefaultPlugin(self.options).get_method_hook(fullname)
        return partial(_check_get, usual) if usual and fullname.endswith(".get") else None


def plugin(version: str) -> type[Plugin]:
    return SpecPaths

"""A mypy plugin that checks the names and types of the fields given to `Value.but`."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT
from mypy.plugin import MethodSigContext, Plugin
from mypy.types import AnyType, CallableType, Instance, TypeOfAny, TypeVarType, get_proper_type
from pydantic.mypy import METADATA_KEY


class TypedCopies(Plugin):
    def get_method_signature_hook(
        self, fullname: str
    ) -> Callable[[MethodSigContext], CallableType] | None:
        return _signature_from_fields if fullname.endswith(".but") else None


def _signature_from_fields(call: MethodSigContext) -> CallableType:
    value = get_proper_type(call.type)
    if isinstance(value, TypeVarType):
        value = get_proper_type(value.upper_bound)
    assert isinstance(value, Instance), value
    names = list(value.type.metadata[METADATA_KEY]["fields"])
    types = [value.type[name].type or AnyType(TypeOfAny.from_error) for name in names]
    return call.default_signature.copy_modified(
        arg_types=types, arg_kinds=[ARG_NAMED_OPT] * len(names), arg_names=names
    )


def plugin(version: str) -> type[Plugin]:
    return TypedCopies

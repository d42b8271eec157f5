"""Checking what a person or a model wrote, and saying what is wrong in their terms."""

from typing import TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nightcrew.core.errors import BadInput
from nightcrew.core.text import closest, one_line, suggest

M = TypeVar("M", bound=BaseModel)
Location = tuple[int | str, ...]

_PLAIN_WORDS = {
    "model_type": "must be a table of keys and values",
    "dict_type": "must be a table of keys and values",
    "tuple_type": "must be a list",
    "string_type": "must be a string",
    "int_type": "must be a whole number, without quotes",
    "float_type": "must be a number, without quotes",
}


def validate(model: type[M], written: object, source: str) -> M:
    try:
        return model.model_validate(written)
    except ValidationError as error:
        # A misspelt key comes first, as it is often why another one is missing.
        details = sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        # A list whose only entry is wrong is not also too short.
        parents = {detail["loc"][:-1] for detail in details}
        details = [d for d in details if not (d["type"] == "too_short" and d["loc"] in parents)]
        lines = [f"{source}: {_explain(model, detail)}" for detail in details[:10]]
        raise BadInput("\n".join(lines)) from None


def _explain(model: type[BaseModel], detail: ErrorDetails) -> str:
    location = detail["loc"]
    key = one_line("".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in location)[1:])
    if detail["type"] == "extra_forbidden":
        return f"unknown key `{key}`. {_hint(model, location)}"
    if detail["type"] == "missing":
        return f"`{key}` is required."
    message = _PLAIN_WORDS.get(detail["type"]) or detail["msg"].removeprefix("Value error, ")
    return f"`{key}`: {message}." if key else f"{message}."


def _hint(model: type[BaseModel], location: Location) -> str:
    name, table = str(location[-1]), model
    for part in location[:-1]:
        for key, field in table.model_fields.items():
            if part in getattr(field.validation_alias, "choices", [key]):
                table = _model_in(field.annotation) or table
    if table is not model and name in model.model_fields:
        return f"`{name}` belongs at the top level, above the first [table]."
    if longer := [key for key in table.model_fields if name in key.split("_")]:
        return f"Did you mean `{longer[0]}`?"
    # A slip of one letter is likelier than a key in the wrong table: [[task]] is not budget.task.
    if not closest(name, table.model_fields, likeness=0.8):
        for key, field in (*table.model_fields.items(), *model.model_fields.items()):
            if (inner := _model_in(field.annotation)) and name in inner.model_fields:
                return f"Did you mean `{key}.{name}`?"
    return suggest(name, table.model_fields)


def _model_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)

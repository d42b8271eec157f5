"""Making a tool's JSON Schema one that every provider accepts.

MCP allows any schema, but Anthropic and OpenAI want a plain object at the root, and refuse every
request for one tool that has none. The result is never stricter than the original, which the
tool's own server still enforces.
"""

from typing import Any

Schema = dict[str, Any]
_CHOICES = ("oneOf", "anyOf")
_NOT_AT_THE_ROOT = ("$ref", "allOf", *_CHOICES, "not", "enum", "const", "if", "then", "else")
_DEEPEST = 8  # A schema may refer to itself.


def as_plain_object(schema: Schema) -> Schema:
    plain = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    if plain == schema:
        return {"properties": {}, **schema, "type": "object"}
    properties, required, forms = _gather(schema, schema, 0)
    if forms:
        note = f"Give the arguments of one of these forms: {'; '.join(forms)}."
        plain["description"] = f"{plain.get('description', '')} {note}".strip()
    return plain | {"type": "object", "properties": properties, "required": required}


def _gather(schema: object, root: Schema, depth: int) -> tuple[Schema, list[str], list[str]]:
    """Every property that it allows, those that it always requires, and its forms in words."""
    if not isinstance(schema, dict) or depth > _DEEPEST:
        return {}, [], []
    own = schema.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    forms: list[str] = []
    required = [name for name in _list(schema, "required") if isinstance(name, str)]
    for part in [_target(schema.get("$ref"), root), *_list(schema, "allOf")]:
        more, needed, its_forms = _gather(part, root, depth + 1)
        properties, required, forms = more | properties, required + needed, forms + its_forms
    for choice in filter(None, (_list(schema, key) for key in _CHOICES)):
        options = [_gather(option, root, depth + 1) for option in choice]
        for name in dict.fromkeys(name for offered, _, _ in options for name in offered):
            properties.setdefault(name, _any_of([o[name] for o, _, _ in options if name in o]))
        required += [name for name in options[0][1] if all(name in o[1] for o in options)]
        forms += [_in_words(offered, needed) for offered, needed, _ in options]
    return properties, list(dict.fromkeys(required)), forms


def _list(schema: Schema, key: str) -> list[Any]:
    return found if isinstance(found := schema.get(key), list) else []


def _target(reference: object, root: Schema) -> object:
    if not (isinstance(reference, str) and reference.startswith("#/")):
        return None
    found: object = root
    for step in reference[2:].split("/"):
        found = found.get(step) if isinstance(found, dict) else None
    return found


def _any_of(schemas: list[object]) -> object:
    distinct = [schema for n, schema in enumerate(schemas) if schema not in schemas[:n]]
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _in_words(properties: Schema, required: list[str]) -> str:
    """Such as `{kind=file, path, line?}`."""

    def argument(name: str) -> str:
        schema = properties.get(name)
        fixed = f"={schema['const']}" if isinstance(schema, dict) and "const" in schema else ""
        return f"{name}{'' if name in required else '?'}{fixed}"

    return f"{{{', '.join(map(argument, dict.fromkeys([*properties, *required])))}}}"

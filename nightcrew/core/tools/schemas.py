"""Making a tool's JSON Schema one that every provider accepts.

MCP allows any schema, but Anthropic and OpenAI want a plain object at the root, and refuse every
request for one tool that has none. The result is never stricter than the original, which the
tool's own server still enforces.
"""

import re
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]
_Gathered = tuple[Schema, list[str], list[str]]
_CHOICES = ("oneOf", "anyOf")
_NOT_AT_THE_ROOT = ("$ref", "allOf", *_CHOICES, "not", "enum", "const", "if", "then", "else")
_DEFINITIONS = ("$defs", "definitions")
_A_DEF = re.compile(r"#/\$defs/[^/]+")


def as_plain_object(schema: Schema) -> Schema:
    schema = _with_defs(schema)
    plain = {key: value for key, value in schema.items() if key not in _NOT_AT_THE_ROOT}
    if plain == schema:
        return {"properties": {}, **schema, "type": "object"}
    properties, required, forms = _gather(schema, schema, {})
    if forms:
        note = f"Give the arguments of one of these forms: {'; '.join(forms)}."
        plain["description"] = f"{plain.get('description', '')} {note}".strip()
    return plain | {"type": "object", "properties": properties, "required": required}


def _with_defs(root: Schema) -> Schema:
    """Every reference leads into `$defs`. Only those survive the merge, and every provider."""
    names: dict[str, str] = {}
    moved: Schema = {}

    def rewritten(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(rewritten, node))
        if not isinstance(node, dict):
            return node
        copy = {key: rewritten(value) for key, value in node.items()}
        reference = node.get("$ref")
        if not isinstance(reference, str) or _A_DEF.fullmatch(reference):
            return copy
        if reference not in names:
            name = names[reference] = f"ref{len(names)}"
            target = _target(reference, root)
            own = target.items() if isinstance(target, dict) else ()
            moved[name] = rewritten({key: value for key, value in own if key not in _DEFINITIONS})
        return copy | {"$ref": f"#/$defs/{names[reference]}"}

    schema: Schema = rewritten({key: root[key] for key in root if key != "definitions"})
    return schema | {"$defs": dict(schema.get("$defs") or {}) | moved} if moved else schema


def _gather(schema: object, root: Schema, seen: dict[int, _Gathered]) -> _Gathered:
    """Every property that it allows, those that it always requires, and its forms in words."""
    if not isinstance(schema, dict):
        return {}, [], []
    if id(schema) in seen:
        return seen[id(schema)]
    seen[id(schema)] = {}, [], []  # It may refer to itself.
    own = schema.get("properties")
    properties = dict(own) if isinstance(own, dict) else {}
    forms: list[str] = []
    required = [name for name in _list(schema, "required") if isinstance(name, str)]
    for part in [_target(schema.get("$ref"), root), *_list(schema, "allOf")]:
        more, needed, its_forms = _gather(part, root, seen)
        properties, required, forms = more | properties, required + needed, forms + its_forms
    for choice in filter(None, (_list(schema, key) for key in _CHOICES)):
        options = [_gather(option, root, seen) for option in choice]
        for name in dict.fromkeys(name for offered, _, _ in options for name in offered):
            properties.setdefault(name, _any_of([o[name] for o, _, _ in options if name in o]))
        required += [name for name in options[0][1] if all(name in o[1] for o in options)]
        forms += [_in_words(offered, needed) for offered, needed, _ in options]
    seen[id(schema)] = properties, list(dict.fromkeys(required)), list(dict.fromkeys(forms))
    return seen[id(schema)]


def _list(schema: Schema, key: str) -> list[Any]:
    return found if isinstance(found := schema.get(key), list) else []


def _target(reference: object, root: Schema) -> object:
    if not (isinstance(reference, str) and reference.split("/")[0] == "#"):
        return None
    found: object = root
    for step in unquote(reference).split("/")[1:]:
        if isinstance(found, list):
            found = {str(n): item for n, item in enumerate(found)}
        key = step.replace("~1", "/").replace("~0", "~")
        found = found.get(key) if isinstance(found, dict) else None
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

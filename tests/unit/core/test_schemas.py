"""An MCP tool's schema becomes a plain object, which takes every call that the original does."""

import pytest
from jsonschema import validate

from nightcrew.core.tools.schemas import as_plain_object
from tests.support.protocols import check_schema

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
BY_ID = {"properties": {"by": {"const": "id"}, "id": NUMBER}, "required": ["by", "id"]}
BY_NAME = {"properties": {"by": {"const": "name"}, "name": TEXT, "all": {}}, "required": ["by"]}
BOTH = [{"by": "id", "id": 7}, {"by": "name", "name": "x"}]
DEFINED = {"$defs": {"id": BY_ID, "name": BY_NAME}}


@pytest.mark.parametrize(
    ("schema", "calls", "required"),
    [
        ({"oneOf": [BY_ID, BY_NAME]}, BOTH, ["by"]),
        (DEFINED | {"anyOf": [{"$ref": "#/$defs/id"}, {"$ref": "#/$defs/name"}]}, BOTH, ["by"]),
        ({"allOf": [{"oneOf": [BY_ID, BY_NAME]}, {"properties": {"page": NUMBER}}]}, BOTH, ["by"]),
        (DEFINED | {"$ref": "#/$defs/id"}, BOTH[:1], ["by", "id"]),
        (
            {"oneOf": [BY_ID, {"properties": {"n": {"$ref": "#/oneOf/0/properties/id"}}}]},
            [{"n": 7}],
            [],
        ),
        ({"definitions": {"id": BY_ID}, "$ref": "#/definitions/id"}, BOTH[:1], ["by", "id"]),
        (BY_ID | {"allOf": [{"$ref": "#"}] * 25}, BOTH[:1], ["by", "id"]),
        (BY_ID | {"not": {"required": ["name"]}, "if": True, "then": True}, BOTH[:1], ["by", "id"]),
        ({"$defs": {"a": {"$ref": "#/$defs/a"}}, "$ref": "#/$defs/a", "anyOf": [True]}, [{}], []),
    ],
)
def test_the_root_becomes_a_plain_object(schema, calls, required):
    plain = as_plain_object(schema)

    check_schema(plain)
    assert not plain.keys() & {"$ref", "not", "if"} and plain["required"] == required
    for call in calls:
        assert call.keys() <= plain["properties"].keys()
        validate(call, plain)


def test_the_model_is_told_of_the_forms():
    told = as_plain_object({"oneOf": [BY_ID, BY_NAME], "description": "A ticket."})["description"]

    assert told.startswith("A ticket.") and told.endswith("{by=id, id}; {by=name, name?, all?}.")


def test_a_plain_schema_is_left_as_it_is():
    schema = {"type": "object", "properties": {"id": {"anyOf": [TEXT, NUMBER]}}}

    assert as_plain_object(schema) == schema

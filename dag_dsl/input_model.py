"""A typed model of a run's input, kept as JSON Schema so that the server needs no user code."""

from functools import lru_cache
from typing import Any

import msgspec

from . import values
from .errors import DefinitionError, nearest


def describe(model: type) -> tuple[str, dict[str, Any]]:
    """The schema and the defaults of a dataclass, TypedDict, msgspec Struct or pydantic model."""
    try:
        own = getattr(model, "model_json_schema", None)
        schema: dict[str, Any] = own() if own else msgspec.json.schema(model)
    except Exception as error:
        raise DefinitionError(
            f"input={model.__name__} can't be described as JSON: {error}"
        ) from None
    top = _top(schema)
    if "properties" not in top:
        raise DefinitionError(
            f"input= takes a dict of defaults, or a dataclass, TypedDict or pydantic model, "
            f"not {model!r}."
        )
    top.setdefault("additionalProperties", False)
    defaults = {
        name: field["default"] for name, field in top["properties"].items() if "default" in field
    }
    return msgspec.json.encode(schema).decode(), defaults


def only_known(schema: str, encoded: str) -> str:
    known = _top(values.decode(schema)).get("properties", {})
    return values.encode_input({k: v for k, v in values.decode(encoded).items() if k in known})


def check_input(schema: str, encoded: str) -> None:
    from jsonschema.exceptions import best_match

    given = values.decode(encoded)
    try:
        error = best_match(_validator(schema).iter_errors(given))
    except RecursionError:
        raise DefinitionError(
            "The input can't be checked: its schema refers to itself without end."
        ) from None
    if error:
        hint = ""
        if error.validator == "additionalProperties":
            known = error.schema.get("properties", {})
            hint = "".join(nearest(name, known) for name in list(error.instance.keys() - known)[:3])
        where = error.json_path.replace("$", "input", 1)
        raise DefinitionError(
            f"The input does not fit its model: at {where}, {error.message[:500]}.{hint}"
        )


def check_schema(schema: str) -> None:
    from jsonschema import Draft202012Validator, SchemaError

    values.check_text("The input's schema", schema, values.MAX_INPUT_BYTES)
    try:
        Draft202012Validator.check_schema(document := values.decode(schema))
    except SchemaError as error:
        raise DefinitionError(f"The input's schema is not valid: {error.message[:500]}") from None
    _check_references(document, document)


def _top(schema: dict[str, Any]) -> dict[str, Any]:
    top: dict[str, Any] = (
        schema["$defs"][schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema
    )
    return top


def _check_references(part: object, whole: Any) -> None:
    """The server must never fetch a schema from an address that a definition names."""
    if isinstance(part, dict):
        for keyword in ("$ref", "$dynamicRef"):
            target = part.get(keyword)
            if isinstance(target, str) and target.removeprefix("#/$defs/") not in whole.get(
                "$defs", {}
            ):
                raise DefinitionError(
                    f"The input's schema may refer only to its own $defs, not {target!r:.100}."
                )
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        _check_references(each, whole)


@lru_cache(maxsize=256)
def _validator(schema: str) -> Any:
    from jsonschema import Draft202012Validator
    from referencing import Registry

    checker = Draft202012Validator.FORMAT_CHECKER
    return Draft202012Validator(values.decode(schema), registry=Registry(), format_checker=checker)

"""The OpenAPI description, from the routes' docstrings and the types that they use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

import orbitrt

_ERRORS = {
    "400": "The frame or the request cannot be used.",
    "413": "The body or the frame is past a limit.",
    "503": "The queue is full, or no engine is running.",
}


class Error(msgspec.Struct):
    error: str


@dataclass(frozen=True)
class Endpoint:
    """`takes` and `gives` are a type, for JSON, or a media type."""

    method: str
    path: str
    handler: Callable[..., Any]
    gives: type | str = dict
    takes: type | str | None = None


def describe(endpoints: Sequence[Endpoint]) -> dict[str, Any]:
    bodies = [Error, *(body for each in endpoints for body in (each.takes, each.gives))]
    types = list(dict.fromkeys(body for body in bodies if isinstance(body, type)))
    references, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )

    def content(body: type | str) -> dict[str, Any]:
        if isinstance(body, str):
            return {"content": {body: {}}}
        return {"content": {"application/json": {"schema": references[types.index(body)]}}}

    def operation(endpoint: Endpoint) -> dict[str, Any]:
        responses = {"200": {"description": "The answer.", **content(endpoint.gives)}}
        errors = (_ERRORS if endpoint.takes else {}) | {"default": "A refusal, with its cause."}
        responses |= {key: {"description": text, **content(Error)} for key, text in errors.items()}
        body = (
            {"requestBody": {"required": True, **content(endpoint.takes)}} if endpoint.takes else {}
        )
        return {"summary": endpoint.handler.__doc__, "responses": responses, **body}

    return {
        "openapi": "3.1.0",
        "info": {"title": "orbitrt", "version": orbitrt.__version__},
        "paths": {each.path: {each.method.lower(): operation(each)} for each in endpoints},
        "security": [{}, {"token": []}],
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }

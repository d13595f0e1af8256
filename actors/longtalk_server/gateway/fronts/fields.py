"""Reads a request's JSON, and names the field that is at fault."""

import json
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from longtalk_server.domain.chat import Json
from longtalk_server.errors import InvalidError

M = TypeVar("M", bound=BaseModel)


def read_object(content: bytes) -> Json:
    try:
        try:
            value = from_json(content, allow_inf_nan=False)
        except ValueError:  # A client that cuts text at a length may leave half of a surrogate pair.
            text = json.dumps(json.loads(content), ensure_ascii=False)
            value = from_json(
                text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), allow_inf_nan=False
            )
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(value, dict):
        raise InvalidError("The body is not a JSON object.")
    return value


def validated(model: type[M], value: object, place: str = "") -> M:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problem = max(error.errors(), key=lambda each: len(each["loc"]))  # In a union, the closest match.
        # pydantic also names each member of a union that it tried.
        path = [str(step) for step in problem["loc"] if "[" not in str(step) and step != "str"]
        raise refused(
            field := ".".join(filter(None, (place, *path))), f"{field}: {problem['msg']}."
        ) from None


def refused(param: str, message: str) -> InvalidError:
    error = InvalidError(message)
    error.param = param
    return error


def unsupported(param: str, hint: str = "") -> InvalidError:
    return refused(param[:64], f"The parameter {param[:64]!r} is not supported. {hint}".strip())

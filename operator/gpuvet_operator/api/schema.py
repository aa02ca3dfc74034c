"""Building blocks for the resources' models, from which scripts/crd_file.py generates the CRDs.

A field's docstring becomes its description, and the generator adds its default and its range of durations.
Only the API server enforces the limits. CRDs are upgraded before the operator and kept after a rollback, so
the operator must read whatever a later CRD accepts.
"""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, with_config
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from gpuvet.model import durations
from gpuvet_operator.api.names import Json


class Schema:
    """Annotates a field with OpenAPI keywords, or with one of the generator's own.

    `between`: the shortest and longest duration. `key`: the field that is unique among a list's items.
    `unique`: the items themselves are. `stored_default`: the API server writes the default into the object.
    """

    def __init__(self, **keywords: Any) -> None:
        self._keywords = keywords

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Json:
        return handler(core) | self._keywords


class Rule:
    """Annotates a field with a CEL rule. `field` is the part of it that a refusal names."""

    def __init__(self, rule: str, message: str, field: str | None = None) -> None:
        self._rule = {"rule": rule, "message": message} | ({"fieldPath": f".{field}"} if field else {})

    def __get_pydantic_json_schema__(self, core: Any, handler: GetJsonSchemaHandler) -> Json:
        schema, key = handler(core), "x-kubernetes-validations"
        return schema | {key: [*schema.get(key, ()), self._rule]}


class Model(BaseModel):
    """A part of the spec that the operator reads. Unknown fields are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, frozen=True, use_attribute_docstrings=True)


@with_config(ConfigDict(extra="allow", use_attribute_docstrings=True))
class PassedOn(TypedDict):
    """A part of the spec that goes into a pod as JSON, unknown fields included."""


Duration = Annotated[
    timedelta,
    BeforeValidator(lambda text: durations.seconds(text, longest=720 * 3600)),
    Schema(maxLength=24, pattern="^([0-9]{1,6}h)?([0-9]{1,6}m)?([0-9]{1,7}s)?$"),
]
Int64 = Annotated[int, Schema(format="int64")]
UnixId = Annotated[Int64, Schema(minimum=0, maximum=2**31 - 1)]
Concurrency = Annotated[int, Schema(minimum=1, maximum=1000)]
ShortText = Annotated[str, Schema(maxLength=63)]
ObjectName = Annotated[str, Schema(maxLength=253)]

"""Lists whose items are told apart by their `kind`."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import GetPydanticSchema, TypeAdapter, ValidationInfo
from pydantic_core import core_schema

from fabricsim.errors import ScenarioError
from fabricsim.text.names import choose, find, quoted


def by_kind(sections: Any, what: str) -> GetPydanticSchema:
    """Return the annotation that chooses among a union of sections by their `kind`, in any spelling.

    Pydantic's own tagged union would prepare every section, though most scenarios use one or two.
    """
    of_kind = {kind: each for each in get_args(sections) for kind in get_args(each.model_fields["kind"].annotation)}

    def read(item: object, info: ValidationInfo) -> object:
        if isinstance(item, sections):
            return item
        if not isinstance(item, Mapping):
            raise ScenarioError(f"expected a mapping of keys, not {quoted(item)}.")
        written = find("kind", map(str, item))
        if written is None:
            raise ScenarioError(f"a {what} needs a `kind`: one of {', '.join(of_kind)}.")
        kind = choose(item[written], list(of_kind), f"kind of {what}", ("kind",))
        rest = {key: value for key, value in item.items() if key != written}
        return of_kind[kind].model_validate({"kind": kind, **rest}, context=info.context)

    schema = core_schema.with_info_before_validator_function(read, core_schema.any_schema())
    return GetPydanticSchema(lambda _, handler: schema, lambda _, handler: handler(TypeAdapter(sections).core_schema))

"""Arrow's many types, sorted into the few families that matter to a model."""

from functools import cache
from typing import Literal

import pyarrow as pa
from pyarrow import types

TypeFamily = Literal["number", "date", "text", "category", "null", "unsupported"]


@cache
def family(kind: pa.DataType) -> TypeFamily:
    if types.is_dictionary(kind):
        return "unsupported" if family(kind.value_type) == "unsupported" else "category"
    if types.is_boolean(kind) or kind == pa.uuid():
        return "category"
    if types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind):
        return "text"
    if types.is_date(kind) or types.is_timestamp(kind):
        return "date"
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_time(kind) or types.is_duration(kind):
        return "number"
    return "null" if types.is_null(kind) else "unsupported"

"""A model's outputs as Spark's own expressions, from the graph that SQL is exported from."""

import math
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache

from pyspark.sql import DataFrame, functions, types

from talweg.columns.checks import marker_numbers
from talweg.columns.column_types import LARGEST
from talweg.columns.fitted import CategoryColumn, NumberColumn
from talweg.columns.levels import matches
from talweg.errors import TalwegError, quoted
from talweg.export import spellings
from talweg.export.cells import check_columns
from talweg.export.dialects import AS_TEXT, DIALECTS
from talweg.export.graph import FARTHEST
from talweg.export.predictions import outputs_of
from talweg.export.sql import SqlWriter
from talweg.export.sql_cells import SqlCells
from talweg.export.stages import Piece, Sql, in_stages, joined, put, shared
from talweg.export.walk import Walk
from talweg.families.neural import Neural
from talweg.model.model import Model
from talweg.spark.frames import FrameInput, in_sql, named
from talweg.spark.settings import is_on

_SPARK = DIALECTS["spark"]
_PREFIX = "talweg_value_"
_ELEMENTS = f"{_PREFIX}elements"
_MOST_LEVELS = 200_000  # They are in the plan, which each job parses, prints and sends.
_MOST_OPERATIONS = 10_000  # Spark would take longer to compile more than to score most tables.
_MOST_REPEATED, _MOST_FUSED = 120, 1_500
"""Characters of SQL. Each stage behind a barrier copies the whole row, so there should be few."""
_EXPONENT = r"[1-9][.\d]*[eE][-+]\d+$"
_MOMENTS = types.DateType, types.TimestampType, types.TimestampNTZType
_SPELLED_ALIKE = types.StringType, types.NumericType, types.BooleanType, types.DateType


def with_expressions(
    model: Model, table: FrameInput, own_names: Mapping[str, str], output: str
) -> DataFrame | None:
    """With a struct `output` of means, scores and a class. None if only Python can score it.

    `own_names` are the table's, for the columns that the model reads.
    """
    levels = sum(len(x.levels) for x in model.encoder.used if isinstance(x, CategoryColumn))
    has_own_escapes = is_on(table.frame.sparkSession, "spark.sql.parser.escapedStringLiterals")
    if isinstance(model.family, Neural) or levels > _MOST_LEVELS or has_own_escapes:
        return None
    try:
        check_columns(model, "Spark's SQL")
        cells = _TypedCells(table, own_names, model.encoder.nulls)
        struct = _struct(model, SqlWriter(_SPARK, cells, _MOST_OPERATIONS))
    except TalwegError:
        return None
    frame, added = table.frame, [_ELEMENTS, whole := f"{_PREFIX}whole"]
    if table.vectors:
        from pyspark.ml.functions import vector_to_array

        frame = frame.withColumn(_ELEMENTS, vector_to_array(named(table.vectors.name)))
    fused = 0
    for _, columns in in_stages({whole: struct}, _PREFIX, most_repeated=_MOST_REPEATED):
        if (fused := fused + sum(map(len, columns.values()))) > _MOST_FUSED:
            name, sql = columns.popitem()
            columns[name], fused = _SPARK.barrier.replace("_0_", sql), 0
        frame = frame.selectExpr("*", *(f"{sql} AS {name}" for name, sql in columns.items()))
        added += columns
    # A later filter would be pushed through the stages, with a copy of each value at each use.
    return frame.withColumn(output, functions.explode(functions.array(whole))).drop(*added)


def _struct(model: Model, writer: SqlWriter) -> Sql:
    """It fails where `predict` does."""
    walk, target = Walk(model), model.target
    scores, means, likeliest = outputs_of(walk)
    lines = {
        f"{name}{at}": writer.line(node, at)
        for name, node in (("mean", means), ("score", scores))
        for at in range(model.family.outputs)
    }
    fields = [put(f"DOUBLE(_0_) AS {name}", sql) for name, sql in lines.items()]
    fields += [put("_0_ AS likeliest", writer.line(likeliest, 0))] if likeliest else []
    faults = []
    for role, name, least in (("exposure", target.exposure, 0), ("offset", target.offset, None)):
        if name is not None:
            cell = writer.line(walk.cells.role(name), 0)
            fault = "missing or not a number" + ", or negative" * (least is not None)
            test = put("_0_ IS NULL" + f" OR _0_ < {least}" * (least is not None), cell)
            faults.append((test, f"column {quoted(name)}: the {role} is {fault}"))
    limits = [put(f"ABS(_0_) > {sys.float_info.max!r}", sql) for sql in lines.values()]
    limits += [put(f"_0_ > {FARTHEST}", lines["score0"])] * (target.loss.link == "log")
    faults += [
        (x, "a row has a number too far from the training data to be scored") for x in limits
    ]
    cases = (put("WHEN _0_ THEN _1_", test, _failure(message)) for test, message in faults)
    return put("CASE _0_ ELSE STRUCT(_1_) END", joined(" ", cases), joined(", ", fields))


def _failure(message: str) -> str:
    return f"RAISE_ERROR({_SPARK.literal(f'talweg: {message}')})"


class _TypedCells(SqlCells):
    """With the columns' types known, a cell needs no reading as text. Others are refused."""

    def __init__(self, table: FrameInput, own_names: Mapping[str, str], nulls: Sequence[str]):
        super().__init__(_SPARK, [])
        self._markers = [x for x in marker_numbers(tuple(nulls)).tolist() if abs(x) > LARGEST]
        cells: dict[str, tuple[Sql, types.DataType]]
        cells = {x.name: ((Piece(name=in_sql(x.name)),), x.dataType) for x in table.frame.schema}
        if vectors := table.vectors:
            wrong = f"column {quoted(vectors.name)} has a vector whose size is not {vectors.width}"
            checked = f"IF(SIZE(_0_) = {vectors.width}, _0_, {_failure(wrong)})"
            elements = shared(put(checked, (Piece(name=_ELEMENTS),)))
            for at, name in enumerate(vectors.element_names):
                cells[name] = shared(put(f"_0_[{at}]", elements)), types.DoubleType()
        self._cells = {name: cells[own] for name, own in own_names.items()}

    def _typed(self, name: str, *kinds: type) -> tuple[Sql, types.DataType]:
        cell, kind = self._cells[name]
        if not isinstance(kind, (*kinds, types.NullType)):
            raise TalwegError(f"only talweg's reader can read {quoted(name)} from {kind}")
        return cell, kind

    def number(self, name: str) -> Sql:
        cell, kind = self._typed(name, types.NumericType)
        if not isinstance(kind, types.DoubleType | types.FloatType):
            return put("DOUBLE(_0_)", cell)
        missing = ", ".join(f"DOUBLE('{x}')" for x in (math.nan, *self._markers))
        return put(
            f"CASE WHEN ABS(_0_) <= {LARGEST!r} THEN DOUBLE(_0_) "
            f"WHEN _0_ NOT IN ({missing}) THEN _1_ END",
            cell,
            _failure(f"column {quoted(name)} has a number that is infinite, or absurd"),
        )

    def date(self, column: NumberColumn) -> Sql:
        cell, kind = self._typed(column.name, *_MOMENTS)
        if isinstance(kind, types.TimestampType):
            return self.days(self.on_clocks(column, cell))
        if isinstance(kind, types.TimestampNTZType):
            return self.days(put(_SPARK.local, cell))
        return put("DOUBLE(UNIX_DATE(_0_))", cell)

    def level(self, column: CategoryColumn, nulls: Sequence[str]) -> Sql:
        """The looser readings are in functions, which Spark neither compiles nor runs ahead."""
        cell, kind = self._typed(column.name, *_SPELLED_ALIKE)
        if isinstance(kind, types.FractionalType) and matches(column.levels, _EXPONENT).any():
            raise TalwegError(f"Spark spells a level of {quoted(column.name)} in its own way")
        is_float = isinstance(kind, types.DoubleType | types.FloatType)
        text = shared(self.sql(AS_TEXT, cell)) if is_float else put("STRING(_0_)", cell)
        loose, bound = spellings.dictionaries(column, nulls), ("talweg_text",)
        trimmed = self.trimmed(put("TRANSLATE(_0_, _1_, _2_)", text, *_compatible_letters()))
        by_plain = _let(self.plainest(bound), self.found(loose.plain, bound))
        loosely = _let(
            trimmed, put("COALESCE(_0_, _1_)", self.found(loose.trimmed, bound), by_plain)
        )
        exact = self.found(spellings.exact_levels(column), text)
        template = f"IF(_0_ IS NULL, {spellings.missing_level(column)}, COALESCE(_1_, _2_, _3_))"
        return put(template, cell, exact, loosely, str(column.size))

    def trimmed(self, text: Sql) -> Sql:
        return self.sql("TRIM(_0_, _1_)", text, _all_spaces())


def _let(text: Sql, body: Sql) -> Sql:
    return put("TRANSFORM(ARRAY(_0_), talweg_text -> _1_)[0]", text, body)


@cache
def _all_spaces() -> str:
    """In hexadecimal, as Spark's literals have no escape for some of them."""
    spaces = "".join(filter(str.isspace, map(chr, range(0x3001))))
    return f"STRING(X'{spaces.encode().hex()}')"


@cache
def _compatible_letters() -> list[str]:
    """Wide letters, odd spaces and the like, and the ASCII that the matcher takes each for."""
    forms = {chr(x): unicodedata.normalize("NFKD", chr(x)) for x in range(0x80, 0x10000)}
    plain = {odd: form for odd, form in forms.items() if len(form) == 1 and form.isascii()}
    return [_SPARK.literal("".join(each)) for each in (plain, plain.values())]

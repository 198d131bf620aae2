"""What differs between dialects of SQL. sqlglot translates and quotes all that it can.

A template has `_0_`, `_1_`, ... for its arguments. Those in the fields are in their own dialect.
"""

import json
import math
import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp

from talweg.errors import TalwegError, listed, quoted


@dataclass(frozen=True)
class Dialect:
    name: str
    array: str
    """Of the entries between commas, and their type."""
    take: str
    first_index: int
    find: Callable[["Dialect", Mapping[str, int]], tuple[str, ...]]
    """What stands before, between and after the mentions of a text, to find it in a dictionary."""
    local: str
    """From the text of a date or a time to microseconds since 1970."""
    instant: str
    """Likewise from a time with an offset, on the clocks of the zone `_1_`."""
    type_of: str = ""
    text_types: str = ""
    translations: Mapping[str, str] = field(default_factory=dict)
    """In place of sqlglot's."""
    respellings: Mapping[str, str] = field(default_factory=dict)
    """In regular expressions and their replacements."""
    same_name: Callable[[str], object] = str
    """Equal for two names that it cannot tell apart."""
    not_in_names: str = "^$|\0"
    fence: str = ""
    """After a subquery, to keep its expressions from being copied to each of their uses."""
    barrier: str = "_0_"
    """Around one expression of each subquery, to the same end for the code that it generates."""
    copies_arrays: bool = False
    """Whether each mention of one is a copy. If so, each line of a table gets its own."""
    longest: int | None = None
    """The characters of a query, beyond which it may be refused."""
    most_columns: float = math.inf

    def template(self, sql: str) -> str:
        """From DuckDB's dialect."""
        return self.translations.get(sql) or _translated(sql, self.name)

    def type_name(self, name: str) -> str:
        return self.template(f"CAST(_0_ AS {name})").removeprefix("CAST(_0_ AS ").removesuffix(")")

    def literal(self, value: Any) -> str:
        if isinstance(value, str) and "\0" in value:
            raise TalwegError(f"SQL cannot hold the null character in {quoted(value)}")
        sql = exp.convert(value).sql(self.name)
        if self.name == "spark":  # It would put in the value of a setting.
            return sql.replace("${", r"$\{")
        if (
            isinstance(value, str)
            and self.name in ("duckdb", "postgres")
            and _ESCAPED.search(value)
        ):
            return "E" + _ESCAPED.sub(lambda found: repr(found[0])[1:-1], sql)
        return sql

    def pattern(self, regex: str) -> str:
        for old, new in self.respellings.items():
            regex = re.sub(old, new, regex)
        return self.literal(regex)

    def identifier(self, name: str) -> str:
        if re.search(self.not_in_names, name):
            raise TalwegError(f"the {self.name} dialect cannot hold the name {quoted(name)}")
        return exp.to_identifier(name, quoted=True).sql(self.name)

    def table(self, name: str) -> str:
        """Snowflake keeps a plain name in upper case, unless it was quoted when it was made."""
        is_upper = self.name == "snowflake" and re.fullmatch(r"[\w.]+", name, re.ASCII)
        return ".".join(map(self.identifier, (name.upper() if is_upper else name).split(".")))

    def check_apart(self, names: list[str]) -> None:
        seen: dict[object, str] = {}
        for name in names:
            if (other := seen.setdefault(self.same_name(name), name)) != name:
                both = listed([other, name])
                raise TalwegError(f"the {self.name} dialect cannot tell the names {both} apart")


_ESCAPED = re.compile(r"[\\\t\n\r]")  # So that no setting, and no change of line ends, alters them.


@cache
def _translated(sql: str, dialect: str) -> str:
    return sqlglot.transpile(sql, "duckdb", dialect)[0]


def _json(dialect: Dialect, value: Any) -> str:
    return dialect.literal(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _by_enum(dialect: Dialect, levels: Mapping[str, int]) -> tuple[str, ...]:
    """A cast to an enum is a hash lookup, where a map is searched from its start."""
    after = f" AS ENUM({', '.join(map(dialect.literal, levels))}))) AS INT)"
    if list(levels.values()) == list(range(len(levels))):
        return "CAST(ENUM_CODE(TRY_CAST(", after
    codes = ",".join(map(str, levels.values()))
    return f"CAST('[{codes}]' AS INT[])[CAST(ENUM_CODE(TRY_CAST(", f"{after} + 1]"


def _by_small_maps(dialect: Dialect, levels: Mapping[str, int]) -> tuple[str, ...]:
    """Spark searches a map from its start, so a checksum picks one of many."""
    maps: list[dict[str, int]] = [{} for _ in range(1 + len(levels) // 2)]
    for text, level in levels.items():
        maps[zlib.crc32(text.encode()) % len(maps)][text] = level
    before = f"FROM_JSON({_json(dialect, maps)}, 'ARRAY<MAP<STRING, INT>>')[CAST(CRC32(CAST("
    return before, f" AS BINARY)) % {len(maps)} AS INT)][", "]"


def _by_json(before: str, between: str, after: str) -> Callable[..., tuple[str, ...]]:
    return lambda dialect, levels: (before + _json(dialect, levels) + between, after)


MATCHES = "REGEXP_MATCHES(_0_, _1_)"
REPLACED = "REGEXP_REPLACE(_0_, _1_, _2_)"
AS_TEXT = "CAST(_0_ AS TEXT)"
WITHOUT_NAN = "NULLIF(_0_, CAST('NaN' AS DOUBLE))"
IS_INSTANT = "FALSE"
"""Whether `_0_` has a type whose text does not show its offset."""

_POSIX = {r"\\p\{Ll}\\p\{Lu}": "[[:lower:]][[:upper:]]"}

_ALL = [
    Dialect(
        "duckdb",
        array="CAST('[_0_]' AS _1_[])",
        take="_0_[_1_]",
        first_index=1,
        find=_by_enum,
        local="EPOCH_US(CAST(_0_ AS TIMESTAMP))",
        instant="EPOCH_US(CAST(_0_ AS TIMESTAMPTZ) AT TIME ZONE _1_)",
        type_of="TYPEOF(_0_)",
        text_types="'VARCHAR'",
        same_name=lambda name: name.encode().lower(),
    ),
    Dialect(
        "postgres",
        array="(CAST('{_0_}' AS _1_[]))",
        take="_0_[_1_]",
        first_index=1,
        find=_by_json("CAST(CAST(", " AS JSONB) -> ", " AS INT)"),
        local="EXTRACT(EPOCH FROM CAST(_0_ AS TIMESTAMP)) * 1000000",
        instant="EXTRACT(EPOCH FROM CAST(_0_ AS TIMESTAMPTZ) AT TIME ZONE _1_) * 1000000",
        type_of="PG_TYPEOF(_0_)",
        text_types="REGTYPE 'text', REGTYPE 'varchar'",
        respellings=_POSIX,
        same_name=lambda name: name.encode()[:63],
        fence=" OFFSET 0",
        most_columns=1_664,
    ),
    Dialect(
        "spark",
        array="CAST(SPLIT('_0_', ',') AS ARRAY<_1_>)",
        take="_0_[_1_]",
        first_index=0,
        find=_by_small_maps,
        # TIMESTAMPDIFF would go by the session's zone, which may skip that hour.
        local="(CAST(CAST(_0_ AS TIMESTAMP_NTZ) - TIMESTAMP_NTZ '1970-01-01' AS DECIMAL(18, 6)) "
        "* 1000000)",
        instant="UNIX_MICROS(FROM_UTC_TIMESTAMP(CAST(_0_ AS TIMESTAMP), _1_))",
        type_of="TYPEOF(_0_)",
        text_types="'string'",
        translations={
            IS_INSTANT: "TYPEOF(_0_) = 'timestamp'",
            # Java writes 10000000 as 1.0E7.
            AS_TEXT: "CASE WHEN TYPEOF(_0_) IN ('float', 'double') AND _0_ LIKE '%E%' THEN "
            "CAST(TRY_CAST(CAST(_0_ AS STRING) AS DECIMAL(38, 18)) AS STRING) "
            "ELSE CAST(_0_ AS STRING) END",
        },
        respellings={r"\\(\d)": r"$\1"},
        not_in_names=r"^$|\0|\$\{",
        # Whole-stage code is one method, too long for Java's compiler. ZIP_WITH has no such code.
        barrier="IF(ZIP_WITH(ARRAY(0), ARRAY(0), (a, b) -> a = b)[0], _0_, NULL)",
        copies_arrays=True,
    ),
    Dialect(
        "snowflake",
        array="PARSE_JSON('[_0_]')",
        take="CAST(GET(_0_, _1_) AS _2_)",
        first_index=0,
        find=_by_json("CAST(GET(PARSE_JSON(", "), ", ") AS INT)"),
        local="DATE_PART(EPOCH_MICROSECOND, CAST(_0_ AS TIMESTAMP_NTZ))",
        instant="DATE_PART(EPOCH_MICROSECOND, "
        "CAST(CONVERT_TIMEZONE(_1_, CAST(_0_ AS TIMESTAMP_TZ)) AS TIMESTAMP_NTZ))",
        translations={MATCHES: "(REGEXP_INSTR(_0_, _1_) > 0)"},
        respellings=_POSIX,
        longest=1_000_000,
    ),
    Dialect(
        "bigquery",
        array="ARRAY<_1_>[_0_]",
        take="_0_[OFFSET(_1_)]",
        first_index=0,
        find=_by_json("INT64((JSON ", ")[", "])"),
        local="UNIX_MICROS(TIMESTAMP(CAST(_0_ AS DATETIME)))",
        instant="UNIX_MICROS(TIMESTAMP(DATETIME(CAST(_0_ AS TIMESTAMP), _1_)))",
        translations={WITHOUT_NAN: "IF(IS_NAN(_0_), NULL, _0_)"},
        same_name=str.lower,
        longest=1_000_000,
    ),
]
DIALECTS = {dialect.name: dialect for dialect in _ALL}


def dialect_named(name: str) -> Dialect:
    if found := DIALECTS.get(str(name).lower().replace("postgresql", "postgres")):
        return found
    raise TalwegError(f"unknown dialect {quoted(name)}; the choices are {listed(DIALECTS)}")

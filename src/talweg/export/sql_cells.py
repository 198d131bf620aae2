"""Raw columns in SQL, whatever their types: as numbers, as days since 1970, or as levels.

Text that only talweg's reader can parse makes the query fail. It never counts as missing.
"""

import re
from collections.abc import Mapping, Sequence

from talweg.columns.fitted import CategoryColumn, NumberColumn
from talweg.columns.levels import NULL_MARKERS
from talweg.export import spellings
from talweg.export.dialects import AS_TEXT, IS_INSTANT, MATCHES, REPLACED, WITHOUT_NAN, Dialect
from talweg.export.stages import Piece, Sql, joined, put, shared

_OFFSET = r"([+-])(\d\d):?(\d\d)?"
_WITH_OFFSET = r":[0-9][0-9](\.[0-9]+)? ?(Z|[+-][0-9:]+)$"
_COMPACT = r"^([0-9]{4})([0-9]{2})([0-9]{2})(\.0*)?$"
_NEVER = r"^([^0-9]*|(0+|-1|9999[0-9]{4})(\.0*)?)$"


class SqlCells:
    def __init__(self, dialect: Dialect, names: Sequence[str]) -> None:
        self._dialect = dialect
        self.raw = {name: (Piece(name=dialect.identifier(name)),) for name in names}

    def sql(self, template: str, *arguments: Sql | str) -> Sql:
        return put(self._dialect.template(template), *arguments)

    def number(self, name: str) -> Sql:
        cells = self.raw[name]
        value = self.sql(WITHOUT_NAN, self.sql("CAST(_0_ AS DOUBLE)", cells))
        if not (texts := self._dialect.text_types):
            return value
        has_digit = self._matches(self.sql("CAST(_0_ AS VARCHAR)", cells), "[0-9]")
        kind = put(self._dialect.type_of, cells)
        return put("CASE WHEN _0_ NOT IN (_1_) OR _2_ THEN _3_ END", kind, texts, has_digit, value)

    def date(self, column: NumberColumn) -> Sql:
        dialect, cells = self._dialect, self.raw[column.name]
        text = shared(self.sql(AS_TEXT, cells))
        # Spark's text of an instant is in the session's zone, where an hour may come twice.
        own = cells if IS_INSTANT in dialect.translations else text
        is_iso = self._matches(text, "^[0-9]{4}-")
        refused = put("'not a date as YYYY-MM-DD: ' || _0_", text)
        microseconds = put(
            "CASE WHEN _0_ OR _1_ AND _2_ THEN _3_ WHEN _1_ THEN _4_ WHEN _5_ THEN NULL "
            "WHEN _6_ THEN _7_ ELSE _8_ END",
            self.sql(IS_INSTANT, cells),
            is_iso,
            self._matches(text, _WITH_OFFSET),
            self.on_clocks(column, own),
            put(dialect.local, text),
            self._matches(text, _NEVER),
            self._matches(text, _COMPACT),
            put(dialect.local, self._replaced(text, _COMPACT, r"\1-\2-\3")),
            put(dialect.local, refused),
        )
        return self.days(microseconds)

    def on_clocks(self, column: NumberColumn, instant: Sql) -> Sql:
        """Microseconds since 1970, in the model's zone."""
        zone, template = column.parsing.time_zone or "UTC", self._dialect.instant
        if offset := re.fullmatch(_OFFSET, zone):  # Engines disagree on its sign.
            minutes = 60 * int(offset[2]) + int(offset[3] or 0)
            zone, template = "UTC", f"{template} {offset[1]} {minutes * 60 * 10**6}"
        return put(template, instant, self._dialect.literal(zone))

    def days(self, microseconds: Sql) -> Sql:
        return self.sql("(CAST(_0_ AS DOUBLE) / 8.64e10)", microseconds)

    def level(self, column: CategoryColumn, nulls: Sequence[str]) -> Sql:
        """Only the cells that match no level exactly pay for the looser readings."""
        text = shared(self.sql(AS_TEXT, self.raw[column.name]))
        exact = shared(self.found(spellings.exact_levels(column), text))
        lost = shared(put("CASE WHEN _0_ IS NULL THEN _1_ END", exact, self.trimmed(text)))
        loose, otherwise = spellings.dictionaries(column, nulls), put(str(column.size))
        if (missing := spellings.missing_level(column)) != column.size:
            otherwise = put(f"CASE WHEN _0_ IS NULL THEN {missing} ELSE _1_ END", text, otherwise)
        tries = [(loose.trimmed, lost), (loose.plain, shared(self.plainest(lost)))]
        found = [exact, *(self.found(*each) for each in tries if each[0]), otherwise]
        return put("COALESCE(_0_)", joined(", ", found))

    def trimmed(self, text: Sql) -> Sql:
        return self.sql("TRIM(_0_, _1_)", text, self._dialect.literal(spellings.SPACES))

    def plainest(self, text: Sql) -> Sql:
        return put(
            "CASE WHEN LOWER(_0_) IN (_1_) THEN '' WHEN _2_ AND LOWER(_0_) <> 'no' THEN _3_ "
            "ELSE LOWER(_0_) END",
            text,
            ", ".join(map(self._dialect.literal, NULL_MARKERS)),
            self._matches(text, spellings.CASE_MATTERS),
            self._replaced(text, spellings.PADDED, spellings.UNPADDED),
        )

    def found(self, levels: Mapping[str, int], text: Sql) -> Sql:
        if not levels:
            return self.sql("CAST(NULL AS INT)")
        for level in filter(lambda level: "\0" in level, levels):
            self._dialect.literal(level)
        first, *others = self._dialect.find(self._dialect, levels)
        return first, *(part for other in others for part in (*text, other))

    def _matches(self, text: Sql, pattern: str) -> Sql:
        return self.sql(MATCHES, text, self._dialect.pattern(pattern))

    def _replaced(self, text: Sql, old: str, new: str) -> Sql:
        return self.sql(REPLACED, text, *map(self._dialect.pattern, (old, new)))

"""Finding the row of column names among titles and notes."""

import re
from collections import Counter
from collections.abc import Sequence

from jbb.errors import InputError
from jbb.io.cells import FRACTION, MISSING, OUTCOME_WORDS
from jbb.io.columns import Columns, is_known
from jbb.text.wording import plural

_SEARCHED_ROWS = 60
_VALUE = re.compile(r"[+-]?[.,]?\d[\d.,'’\s]*([eE][+-]?\d+)?%?")


def find_header(rows: list[list[str]], columns: Columns) -> tuple[int, list[str]]:
    """The position of the header among rows of stripped cells, and its names."""
    filled = {i: sum(map(bool, row)) for i, row in enumerate(rows) if any(row)}
    if not filled:
        raise InputError("the file is empty")
    usual = max(Counter(filled.values()).items(), key=lambda item: item[::-1])[0]
    if columns.names:
        return _above_values(rows, [*filled], columns.names), [*columns.names]
    top = list(filled)[:_SEARCHED_ROWS]
    known = {i: sum(is_known(cell, columns) for cell in rows[i]) for i in top}
    wordy = [i for i in top if not any(_kinds(rows[i]))]
    full = [i for i in top if filled[i] >= usual]
    first_values = next((i for i in full if i not in wordy), None)
    above = [
        i
        for i in wordy
        if first_values is not None and i < first_values and 2 * filled[i] > min(usual, 3)
    ]
    if named := [i for i in wordy if known[i] >= 2]:
        header = named[0]
    elif above:
        header = max(above, key=lambda i: (known[i], filled[i]))
    else:
        header = full[0]
        below = [i for i in top if i > header]
        if header not in wordy and (not below or _kinds(rows[header]) == _kinds(rows[below[0]])):
            raise InputError(
                "the table starts with values; name its columns in their order with --columns, as "
                "in --columns group,successes,trials (- skips one)"
            )
    return header, _with_upper_row(rows[header], rows[header - 1] if header else [])


def _above_values(rows: list[list[str]], filled: list[int], names: Sequence[str]) -> int:
    """The position of the last row above a table whose columns are named by an option."""
    widths = Counter(len(rows[i]) for i in filled[:_SEARCHED_ROWS] if has_values(rows[i]))
    width = widths.most_common(1)[0][0] if widths else len(rows[filled[0]])
    body = [i for i in filled if len(rows[i]) == width]
    if width < len(names) or any(any(rows[i][len(names) :]) for i in body):
        raise InputError(
            f"--columns has {plural(len(names), 'name')}, and the rows have "
            f"{plural(width, 'cell')}; give a name for each, or - to skip one"
        )

    def is_above(row: list[str]) -> bool:
        """A comment, a title, or a header that the option replaces."""
        words = [cell for cell in row if cell]
        is_title = len(words) == 1 < len(names) or len(row) != width
        is_wordy = not has_values(row) and not any(c.lower() in MISSING for c in words)
        return row[0].startswith("#") or (is_wordy and (is_title or bool(widths)))

    return next((i for i in filled if not is_above(rows[i])), filled[0]) - 1


def has_values(row: list[str]) -> bool:
    return any(_kinds(row)) or any(cell.lower() in OUTCOME_WORDS for cell in row if len(cell) > 1)


def _kinds(row: list[str]) -> list[int]:
    """For each cell: 2 if like "20/23", 1 if a number, else 0."""
    return [2 if re.match(FRACTION, cell) else int(bool(_VALUE.fullmatch(cell))) for cell in row]


def _with_upper_row(names: list[str], upper: list[str]) -> list[str]:
    """Tell repeated names apart by a heading that spans them, as "Control" over "events"."""
    joined, heading, uses = [], "", Counter(names)
    for position, name in enumerate(names):
        heading = "".join(upper[position : position + 1]) or heading
        joined.append(f"{heading} {name}".strip() if name and uses[name] > 1 else name)
    return joined


def distinct(names: list[str]) -> list[str]:
    """A different name for every column: "(column 1)" for a blank one, "n (2)" for a second "n"."""
    seen: Counter[str] = Counter()
    result = []
    for position, name in enumerate(names, 1):
        seen[name] += 1
        suffix = f" ({seen[name]})" if seen[name] > 1 else ""
        result.append(name + suffix if name else f"(column {position})")
    return result


def is_unnamed(name: str) -> bool:
    """Whether a column had no name, or one that R or pandas gives to row numbers."""
    return bool(re.fullmatch(r"\(column \d+\)|rownames|Unnamed: \d+|__index_level_\d+__", name))

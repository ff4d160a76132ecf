"""Numbers and labels from cells, a whole column at a time. A cell that cannot be read is NaN."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

SPACES = " \u00a0\u202f\u2009"
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?$"
_COUNT = rf"[+-]?\d[\d.,'’{SPACES}]*"
FRACTION = rf"^(?P<top>{_COUNT})(?:/|of|out of)[{SPACES}]*(?P<bottom>{_COUNT})(?:\(.*\))?$"
_MONTH = "(?i:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
# As a spreadsheet shows a date: 2026-03-10, 3/10/2026, 10.03.26, 10-Mar, Mar-50.
DATE = (
    r"^(\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{2,4}|\d\d?\.\d\d?\.\d{2,4}"
    rf"|\d\d?[-. ]+{_MONTH}(-\d+)?|{_MONTH}[- ]\d\d)( 0?0:00[:.0]*)?$"
)
NUMERIC = r"^[+-]?[\d.,][\d.,eE+\-%'’\pZ]*$"
MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."]
_YES = ["y", "yes", "t", "true", "success", "pass", "passed", "c", "correct"]
_NO = ["n", "no", "f", "false", "failure", "fail", "failed", "i", "incorrect"]
OUTCOME_WORDS = _YES + _NO


def is_text(cells: pa.Array) -> bool:
    return pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)


def as_text(cells: pa.Array) -> pa.Array:
    """Cells as text without surrounding spaces; "" where there is no value."""
    try:
        text = cells.cast(pa.string())
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:  # lists, bytes and the like
        text = pa.array([None if c is None else str(c) for c in cells.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(text).fill_null("")


def to_numpy(cells: pa.Array) -> np.ndarray:
    return cells.to_numpy(zero_copy_only=False)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(text, pattern))


def without_zero_decimals(text: pa.Array) -> pa.Array:
    """So that 1.0 equals 1. Three zeros may be a thousand, and stay."""
    return pc.replace_substring_regex(text, r"^(-?\d+)[.,](00?|0{4,})$", r"\1")


def is_missing(cells: pa.Array) -> np.ndarray:
    return to_numpy(pc.is_in(pc.ascii_lower(as_text(cells)), pa.array(MISSING)))


def is_blank(cells: pa.Array) -> np.ndarray:
    return to_numpy(pc.equal(as_text(cells), "") if is_text(cells) else cells.is_null())


def read_counts(cells: pa.Array, decimal: str | None, usual_decimal: str = ".") -> np.ndarray:
    """Counts, as integers where the column is clean and as floats otherwise.

    Without `decimal`, a cell like 1.234 has a thousands separator if that mark is not the file's
    `usual_decimal`. If it is, the cell is left unread.
    """
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return to_numpy(cells if cells.type.bit_width == 64 else cells.cast(pa.float64()))
    if pa.types.is_boolean(cells.type):
        return to_numpy(cells.cast(pa.float64()))
    if not is_text(cells):
        cells, decimal = as_text(cells), "."
    digits = pc.ascii_is_decimal(cells).fill_null(False)
    if digits.true_count == len(cells):
        return to_numpy(cells.cast(pa.float64()))
    counts = np.empty(len(cells))
    clean = to_numpy(digits)
    counts[clean] = to_numpy(cells.filter(digits).cast(pa.float64()))
    counts[~clean] = _formatted(as_text(cells.filter(pc.invert(digits))), decimal, usual_decimal)
    return counts


def _formatted(text: pa.Array, decimal: str | None, usual_decimal: str) -> np.ndarray:
    first = decimal or usual_decimal
    counts = _with_decimal_mark(text, first)
    if decimal is None:
        other = _with_decimal_mark(text, "," if first == "." else ".")
        counts = np.where(np.isnan(counts), other, counts)
        counts[matches(text, rf"^[+-]?[1-9]\d{{0,2}}[{first}]\d{{3}}$")] = np.nan
    return counts


def _with_decimal_mark(text: pa.Array, mark: str) -> np.ndarray:
    separator = f"[{',' if mark == '.' else '.'}'’{SPACES}]"
    # Blocks of two digits are the Indian 1,00,000.
    grouped = rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{2,3}})*{separator}\d{{3}}([{mark}]\d*)?$"
    bare = pc.replace_substring_regex(text, separator, "")
    valid = pc.or_(pc.match_substring_regex(text, grouped), pc.equal(bare, text))
    return _floats(pc.if_else(valid, pc.replace_substring(bare, mark, "."), ""))


def _floats(text: pa.Array) -> np.ndarray:
    numbers = pc.if_else(pc.match_substring_regex(text, _NUMBER), text, None)
    return np.array(to_numpy(numbers.cast(pa.float64())))


def split_fractions(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The text above and below the stroke of cells like "20/23"."""
    top, bottom = pc.extract_regex(as_text(cells), FRACTION).flatten()
    return as_text(top), as_text(bottom)


def read_outcomes(cells: pa.Array) -> np.ndarray:
    """1 for a success and 0 for a failure."""
    if pa.types.is_integer(cells.type) or pa.types.is_boolean(cells.type):
        numbers = read_counts(cells, ".")
        return np.where((numbers == 0) | (numbers == 1), numbers, np.nan)
    values, codes = (encoded := as_text(cells).dictionary_encode()).dictionary, encoded.indices
    position = pc.index_in(pc.ascii_lower(values), pa.array(OUTCOME_WORDS))
    words = to_numpy(pc.less(position, len(_YES)).cast(pa.float64()))
    numbers = _floats(pc.replace_substring(values, ",", "."))
    return np.where((numbers == 0) | (numbers == 1), numbers, words)[to_numpy(codes)]


def read_shares(cells: pa.Array, percent: bool) -> tuple[np.ndarray, np.ndarray]:
    """Shares from 0 to 1, and the worth of the last digit to which each is written."""
    text = pc.replace_substring(as_text(cells), ",", ".")
    whole = np.where(to_numpy(pc.ends_with(text, "%")) | percent, 100.0, 1.0)
    text = pc.utf8_rtrim(text, "%" + SPACES)
    decimals, exponent = pc.extract_regex(text, r"(?:\.(?P<d>\d*))?(?:[eE](?P<e>.*))?$").flatten()
    power = np.nan_to_num(_floats(exponent)) - to_numpy(pc.binary_length(decimals))
    return _floats(text) / whole, 10.0 ** np.minimum(power, 0) / whole


def counts_from_shares(
    shares: np.ndarray, steps: np.ndarray, trials: np.ndarray, finest: float, precision: float
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest count that round to each share.

    Programs drop trailing zeros, so a share is taken to be as fine as the `finest` of its column,
    unless no count then fits. `precision` is the relative error of the stored numbers.
    """

    def fitting(step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        reach = step / 2 + precision * shares
        least, most = np.ceil((shares - reach) * trials), np.floor((shares + reach) * trials)
        return np.maximum(least, 0) + 0.0, np.minimum(most, trials)

    least, most = fitting(np.minimum(steps, finest))
    wide_least, wide_most = fitting(steps)
    return np.where(least > most, wide_least, least), np.where(least > most, wide_most, most)

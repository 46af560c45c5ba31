"""Find the table of numbers in the first rows of a text file.

General CSV sniffers look for rows of equal length, and can be wrong without a sign: they split
``1,5;2,5`` at the commas, or skip the rows above a ragged one. Knowing that the table holds
numbers settles these cases, and whatever it does not settle is refused.
"""

import csv
import math
import re
import warnings
from collections import Counter
from typing import NamedTuple

import numpy as np

from scalek.files.columns import DECORATED_NUMBERS
from scalek.files.request import Request
from scalek.kernels.block import Host

GAPS = {"", "?", "NA", "na", "N/A", "n/a", "#N/A", "<NA>"}
GAPS |= {"NaN", "nan", "NAN", "NULL", "null", "None"}
_SEPARATORS = ["\t", ";", "|", ","]
_NUMBER = re.compile(r"(?ai)[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_DECORATED = re.compile(  # Such as $1,250.50, 15% or 39.1 kg.
    r"[$€£¥]?\s?[+\-\u2212]?(\d{1,3}((?P<mark>[\s.,'])\d{3})+|\d+)((?!(?P=mark))[.,]\d+)?"
    r"\s?(%|[$€£¥]|\s[^\W\d]{1,4}|[kcm]?[gm])?"
)
_PREAMBLE_ROWS = 50
_PROBED_CELLS = 20_000


class Layout(NamedTuple):
    """How a text file holds its table."""

    separator: str
    decimal: str
    skip: int  # Lines above the first row of data.
    names: list[str]
    samples: list[Host | str]  # As `scalek.files.columns.select` takes them.


class _Row(NamedTuple):
    cells: list[str]
    end: int  # The number of its last line.


def find_layout(lines: list[str], request: Request) -> Layout:
    separator = request.separator or _separator(lines)
    rows = _split(lines, separator)
    if not rows:
        raise ValueError("the file is empty")
    width = _usual_width(rows)
    n_above, header = _find_header(rows, width, request.header)
    body = [row.cells for row in rows[n_above:] if len(row.cells) == width]
    if not body:
        raise ValueError("the file has no rows of data")
    columns = [list(column) for column in zip(*body, strict=True)]
    decimal = request.decimal or _decimal(columns, separator)
    names = _names(header, columns, separator if request.separator is None else None)
    skip = rows[n_above - 1].end if n_above else 0
    if skip and len(header or ()) != width and request.separator is None:
        _refuse_other_header(lines[skip - 1 :], separator)
    return Layout(separator, decimal, skip, names, [_sample(column) for column in columns])


def _split(lines: list[str], separator: str) -> list[_Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows = (_Row([cell.strip() for cell in cells], reader.line_num) for cells in reader)
    return [row for row in rows if any(row.cells)]


def _usual_width(rows: list[_Row]) -> int:
    return Counter(len(row.cells) for row in reversed(rows)).most_common(1)[0][0]


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _is_word(cell: str) -> bool:
    return cell not in GAPS and not _is_number(cell)


def _separator(lines: list[str]) -> str:
    """The one that makes the most cells into numbers, and leaves the fewest holding another."""

    def merit(separator: str) -> float:
        rows = _split(lines[: 4 * _PREAMBLE_ROWS], separator)
        width = _usual_width(rows) if rows else 0
        usual = [row.cells for row in rows if len(row.cells) == width]
        cells = [cell for row in usual for cell in row if cell not in GAPS][-_PROBED_CELLS:]
        if width < 2 or not cells:
            return -math.inf
        return sum(map(_vote, cells)) / len(cells) * len(usual) / len(rows)

    merits = {separator: merit(separator) for separator in _SEPARATORS}
    best = max(merits, key=merits.__getitem__)
    if merits[best] > -math.inf:
        return best
    return " " if merit(" ") > 0.25 else ","


def _vote(cell: str) -> int:
    """A number that will be refused, such as 3.495,2, counts too: splitting it would hide it."""
    if _is_number(cell) or _DECORATED.fullmatch(cell):
        return 1
    return -1 if any(separator in cell for separator in _SEPARATORS) else 0


def _refuse_other_header(lines: list[str], separator: str) -> None:
    """The first line does not fit the rows below it, and would with another separator."""
    for other in _SEPARATORS:
        widths = {len(row.cells) for row in _split(lines[:_PREAMBLE_ROWS], other)}
        if other != separator and len(widths) == 1 and widths != {1}:
            raise ValueError(f"the separator could be {other!r} or {separator!r}: pass --separator")


def _find_header(rows: list[_Row], width: int, wanted: bool | None) -> tuple[int, list[str] | None]:
    """How many rows are above the data, and which holds the names. None below that is skipped."""
    if wanted is False:
        return next(i for i, row in enumerate(rows) if len(row.cells) == width), None
    late = [row.cells for row in rows if len(row.cells) == width][-_PREAMBLE_ROWS:]
    below = late[1:] or late  # The first of them may be the header.
    numeric = [j for j in range(width) if _mostly_numbers([cells[j] for cells in below])]
    if not numeric:  # Only labels, under a name unless that is one of them.
        named = wanted or all(row.cells != rows[0].cells for row in rows[1:])
        return (1, rows[0].cells) if named else (0, None)
    n_titles = 0
    candidates: list[int] = []
    for position, (cells, _) in enumerate(rows[:_PREAMBLE_ROWS]):
        values = [cells[j] for j in numeric if j < len(cells)]
        n_numbers = sum(map(_is_number, values))
        if n_numbers and len(cells) == width:
            named = any(_fills(rows[i].cells, numeric) for i in candidates)
            later = [row for row in late if row is not cells]
            if not named and (wanted or _are_names(values, later, numeric)):
                return position + 1, cells
            break
        if len(cells) >= width - 1 and not n_numbers and any(map(_is_word, values)):
            candidates.append(position)
        elif len(cells) != width and position == n_titles and not all(map(_is_number, cells)):
            n_titles += 1
    if not candidates:
        return n_titles, None
    # A title or a row of groups may stand above the names, and is less varied.
    header = max(candidates, key=lambda i: len(set(rows[i].cells) - {""}))
    return header + 1, rows[header].cells


def _fills(cells: list[str], columns: list[int]) -> bool:
    return all(cells[j] for j in columns if j < len(cells))


def _mostly_numbers(cells: list[str]) -> bool:
    n_numbers = sum(map(_is_number, cells))
    return n_numbers > 0 and n_numbers >= sum(map(_is_word, cells))


def _are_names(values: list[str], later: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row of numbers is a header, such as 0, 1, 2 or 1990, 2000, 2010."""
    cells = [value for value in values if _is_number(value)]
    if len(cells) < 2 or not all(map(str.isdecimal, cells)):
        return False
    numbers = np.array(cells, float)
    steps, shown = np.diff(numbers), ", ".join(cells[:4])
    whole = all(row[j].lstrip("+-").isdecimal() for row in later for j in numeric)
    years = numbers[0] > 1800 and numbers[-1] < 2200
    if (steps == 1).all() and (numbers[0] == 0 or years) and (len(cells) >= 4 or not whole):
        if len(cells) < 4 and not years:
            message = f"the first row, {shown}, is taken as names: --no-header makes it data"
            warnings.warn(message, stacklevel=2)
        return True
    unlike_data = not any(row[j].isdecimal() for row in later for j in numeric)
    if len(cells) >= 3 and (steps > 0).all() and later and (years or unlike_data):
        raise ValueError(
            f"the first row, {shown}, may be names or data: pass --header or --no-header"
        )
    return False


def _decimal(columns: list[list[str]], separator: str) -> str:
    numbers = [cell for column in columns for cell in column[:200] if _is_number(cell)]
    commas = [cell for cell in numbers if "," in cell]
    if len(commas) < sum("." in cell for cell in numbers) or not (commas or separator == ";"):
        return "."
    if commas and separator != ";" and all(map(_THOUSANDS.fullmatch, commas)):
        raise ValueError(
            f"the comma in {commas[0]!r} may mark decimals or thousands: pass --decimal , for "
            "decimals, or save the file without thousands separators"
        )
    return ","


def _names(
    header: list[str] | None, columns: list[list[str]], guessed_separator: str | None
) -> list[str]:
    names = list(header or [])
    if len(names) == len(columns) - 1 and names and any(columns[-1]):
        if guessed_separator == "," and len(names) == 1 and all(map(str.isdecimal, columns[-1])):
            raise ValueError(
                "the file may hold one column with decimal commas, or two columns: say which with "
                "--separator ';' or --separator , --no-header"
            )
        names.insert(0, "row")  # R writes no name above its row names.
    names = (names + [""] * len(columns))[: len(columns)]
    seen: Counter[str] = Counter()
    for position, name in enumerate(names):
        repeat = f".{seen[name]}" if seen[name] else ""
        names[position] = name + repeat if name else str(position)
        seen[name] += 1
    return names


def _sample(cells: list[str]) -> Host | str:
    """A column with a few stray words counts as numbers, so that reading it names them."""
    numbers = set(filter(_NUMBER.fullmatch, cells))
    words = [cell for cell in cells if cell not in numbers and cell not in GAPS]
    if sum(cell in numbers for cell in cells) >= len(words):
        values = (cell.replace(",", ".") if cell in numbers else "nan" for cell in cells)
        return np.array(list(map(float, values)))
    return DECORATED_NUMBERS if all(map(_DECORATED.fullmatch, words)) else "text"

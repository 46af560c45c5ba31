"""Colours, text and new axes."""

from functools import cache
from typing import Any

from matplotlib import font_manager

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
MARKERS = "os^Dv"
N_STYLES = len(PALETTE) * len(MARKERS)
_CJK_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "SimHei",
    "WenQuanYi Zen Hei",
    "WenQuanYi Micro Hei",
    "Droid Sans Fallback",
)
_LONGEST_TEXT = 48


def colour(position: int) -> str:
    return PALETTE[position % len(PALETTE)]


def dot_style(position: int) -> dict[str, Any]:
    """The marker changes whenever the colours run out."""
    return {"color": colour(position), "marker": MARKERS[position // len(PALETTE) % len(MARKERS)]}


def short(text: object) -> str:
    """On one line, without control characters, and of a length that fits."""
    line = "".join(character if character.isprintable() else " " for character in str(text))
    return line if len(line) <= _LONGEST_TEXT else line[: _LONGEST_TEXT - 1] + "…"


def literally() -> dict[str, Any]:
    """Text properties that draw a user's words as they are: no TeX, and any script with a font."""
    return {"parse_math": False, "usetex": False, "fontfamily": ["sans-serif", *_fallback_fonts()]}


def axes(ax: Any, rows: int = 1, columns: int = 1, size: tuple[float, float] = (6, 4.2)) -> Any:
    """`ax`, or the axes of a new figure."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    whole = size[0] * columns, size[1] * rows
    return pyplot.subplots(rows, columns, figsize=whole, layout="constrained")[1]


@cache
def _fallback_fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return [name for name in _CJK_FONTS if name in installed]

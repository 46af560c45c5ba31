"""How many clusters there are."""

from scalek.selection.choosing import choose_k
from scalek.selection.sweep import Sweep

__all__ = ["Sweep", "choose_k"]

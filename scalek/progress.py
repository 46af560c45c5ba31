"""Progress bars."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scalek.settings import current

DELAY = 0.3  # Seconds
_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {elapsed} so far, {remaining} to go"


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yield a function that reports work done. Short jobs draw nothing."""
    if not current().progress:
        yield lambda _: None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=description, total=total, delay=DELAY, leave=False, bar_format=_FORMAT) as bar:
        yield bar.update

"""Write a file or a folder completely or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path of the same name to write to. It replaces `path` if the block succeeds."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: there is no folder {target.parent}")
    with tempfile.TemporaryDirectory(prefix=".scalek-", dir=target.parent) as workshop:
        draft = Path(workshop, target.name)
        yield draft
        if draft.is_file():
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        if not (draft.is_dir() and target.is_dir()):
            draft.replace(target)
            return
        previous = target.rename(
            draft.with_name(f"{target.name}.old")
        )  # A folder cannot be replaced in one step.
        try:
            draft.rename(target)
        except BaseException:
            previous.rename(target)
            raise

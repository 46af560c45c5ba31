"""Model and checkpoint files: NumPy ``.npz`` archives of plain arrays and a JSON header."""

import json
import os
import zipfile
from typing import Any

import numpy as np

from scalek.atomic import replacing
from scalek.kernels.block import Host

MODEL, CHECKPOINT = "scalek model", "scalek checkpoint"
VERSION = 1


def write(
    path: str | os.PathLike[str], kind: str, header: dict[str, Any], arrays: dict[str, Host]
) -> None:
    text = json.dumps({"format": kind, "version": VERSION, **header}, default=np.generic.item)
    contents: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8), **arrays}
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **contents)


def read(path: str | os.PathLike[str], kind: str) -> tuple[dict[str, Any], dict[str, Host]]:
    """Never unpickles, and checks every checksum."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file) as archive:
                if archive.zip is None or archive.zip.testzip() is not None:
                    raise zipfile.BadZipFile("a checksum does not match")
                arrays = dict(archive)
            header = json.loads(arrays.pop("header").tobytes())
            found, version = header["format"], int(header["version"])
        except Exception as error:  # Damage surfaces as many kinds of error.
            raise damaged(path, kind, error) from error
    if found != kind:
        raise damaged(path, kind, f"it is a {found}")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this scalek reads up to version {VERSION}: "
            "upgrade scalek"
        )
    return header, arrays


def damaged(path: str | os.PathLike[str], kind: str, cause: object) -> ValueError:
    return ValueError(f"{path} is damaged, or is not a {kind} ({cause})")

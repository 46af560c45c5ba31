"""A local Zarr store that is safe to send to workers."""

from pathlib import Path
from typing import Any

import zarr
from zarr.storage import LocalStore


class FolderStore(LocalStore):
    """Zarr reads an absent chunk as its fill value, even where the whole folder is absent."""

    @classmethod
    def at(cls, folder: str | Path) -> "FolderStore":
        return cls(Path(folder).absolute(), read_only=True)  # Workers run in other folders.

    async def get(self, *arguments: Any, **options: Any) -> Any:
        found = await super().get(*arguments, **options)
        if found is None and not self.root.is_dir():
            raise FileNotFoundError(
                f"there is no {self.root} where it is being read: "
                "on a cluster, put the store on storage that all workers share"
            )
        return found


def guarded(array: Any) -> Any:
    """The same array through a `FolderStore`, if it is in a local folder."""
    if type(array.store) is not LocalStore:
        return array
    store = FolderStore.at(array.store.root)
    return zarr.open_array(store, path=array.path, zarr_format=array.metadata.zarr_format, mode="r")

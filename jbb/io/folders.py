"""The files in a folder."""

from pathlib import Path

import pyarrow as pa
lazy import pyarrow.dataset as ds

from jbb.errors import InputError
from jbb.io.streams import File

# These formats keep the files of deleted rows, and only their logs say which files count.
_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}


def files_in(folder: Path) -> list[File]:
    """In subfolders and through links, without the names that start with . or _."""
    for pattern, kind in _LOGS.items():
        if any(folder.rglob(pattern)):
            raise InputError(
                f"this is {kind} table, whose files may hold rows that were deleted; load it "
                "with that format's library, and pass the data frame or save it as Parquet"
            )
    # Arrow would pass over a broken link without a word, and follow a loop.
    for link in (path for path in folder.rglob("[!._]*") if path.is_symlink()):
        if not link.exists():
            raise InputError(f"the link {link} leads nowhere")
        target, root = link.resolve(), folder.resolve()
        if link.is_dir() and (target.is_relative_to(root) or root.is_relative_to(target)):
            raise InputError(
                f"the link {link} leads back to {target}, whose rows would count twice"
            )
    found = ds.dataset(root := folder.resolve(), pa.schema([]), partitioning=None).files
    return [File(str(folder / Path(name).relative_to(root))) for name in sorted(found)]

"""Writes the files that a user asks for."""

import gzip
import os
from pathlib import Path

from costmodel.errors import CostModelError

_OTHER_ARCHIVES = (".zip", ".tar", ".tgz", ".xz", ".bz2", ".zst", ".7z")


def replace_file(path: Path, content: bytes) -> None:
    """Write a file, gzipped if its name ends in `.gz`. A link is followed, and a pipe is written to.

    An old file is replaced only once the new one is complete, and passes on its permissions.
    """
    import shutil
    import tempfile  # slow to import, and most commands write no file

    if path.suffix.lower() in _OTHER_ARCHIVES:
        raise CostModelError(f"{path}: a {path.suffix} file can't be written; end the name in .gz to compress it")
    if path.suffix.lower() == ".gz":
        content = gzip.compress(content, compresslevel=6, mtime=0)
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(content)
            return
        target = Path(os.path.realpath(path))
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            with (new := Path(folder, "new")).open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, new)
            new.replace(target)
    except OSError as error:
        raise CostModelError(f"{path}: {error.strerror}") from None


def readable_name(name: str) -> str:
    """A file's name with `?` for each byte that isn't UTF-8. Python keeps those as surrogates, which can't be saved."""
    return name.encode(errors="replace").decode()

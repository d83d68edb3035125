"""The home folder, and reading and writing the small files that people edit."""

import json
import os
import sys
from io import FileIO
from pathlib import Path
from typing import TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]


def home_folder(home: StrPath | None = None) -> Path:
    """The given folder, else `$DSH_HOME`, else `~/.dsh`. It is not created."""
    return Path(home or os.environ.get("DSH_HOME") or "~/.dsh").expanduser().absolute()


def decode_text(data: bytes) -> str:
    """Text from UTF-8, UTF-16 or UTF-32, without its BOM. Raises `ValueError`."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8 text; save it as UTF-8") from None


def make_private_folder(folder: Path) -> None:
    """Create a folder, and any missing parent, for the owner alone."""
    if not folder.is_dir():
        make_private_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)


def open_private(path: StrPath, mode: str) -> FileIO:
    """Open a file unbuffered, creating it for the owner alone if it is missing."""
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o600))


def write_atomically(path: Path, data: bytes) -> None:
    """Replace a file in one step, with mode 0600. A symbolic link keeps pointing at it."""
    import tempfile

    from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

    path = path.resolve()
    make_private_folder(path.parent)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        # Windows refuses to replace a file for as long as another process is reading it.
        patiently = Retrying(
            retry=retry_if_exception_type(PermissionError),
            stop=stop_after_delay(2 if sys.platform == "win32" else 0),
            wait=wait_fixed(0.01),
            reraise=True,
        )
        patiently(Path(draft).replace, path)
    finally:
        Path(draft).unlink(missing_ok=True)

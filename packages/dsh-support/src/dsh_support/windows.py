"""Opening a shared, append-only file on Windows, where `os.open` cannot."""

import ctypes
import sys
from pathlib import Path

assert sys.platform == "win32"

import msvcrt  # noqa: E402
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID  # noqa: E402

_READ_AND_APPEND = 0x80000000 | 0x4  # GENERIC_READ | FILE_APPEND_DATA
_SHARE_ALL = 0x7  # FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE
_OPEN_ALWAYS = 4

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_create_file.restype = HANDLE


def open_for_appending(path: Path) -> int:
    """A descriptor whose writes are atomic appends, for a file that others may move or delete.

    With `os.open`, an append is a seek and then a write, so two processes can overwrite each
    other's lines, and the file cannot be deleted while it is open.
    """
    handle = _create_file(str(path), _READ_AND_APPEND, _SHARE_ALL, None, _OPEN_ALWAYS, 0, None)
    if handle == HANDLE(-1).value:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code), str(path), code)
    return msvcrt.open_osfhandle(handle, 0)

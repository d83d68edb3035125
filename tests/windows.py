"""Which tests cannot run on Windows, or under Wine, and why. tests/conftest.py skips them."""

import ctypes
import inspect
import re
import sys

UNDER_WINE = sys.platform == "win32" and hasattr(ctypes.cdll.ntdll, "wine_get_version")

# Each pattern is searched for in a test's id, its fixtures' names and its source.
POSIX_ONLY = {
    "Windows has no fork": r"os\.fork\(|test_containers\.py::.*workers|kill_9|forked_child",
    "Windows has no POSIX signals": r"send_signal|SIGKILL|SIGSTOP|os\.kill\(",
    "Windows has no POSIX file modes or users": r"st_mode(?!.*os\.name)|geteuid",
    "Node's rig starts Python through a POSIX shell": r"/test_plugin\.py",
    "Windows cannot delete a process's working folder": r"working_folder_that_is_gone",
    "Windows has no IsADirectoryError": r"IsADirectoryError",
    "Windows has no resource limits": r"a_bad_disk.*\[full\]",
}
WINE_LIMITS = {
    "Wine's appends are not atomic": r"processes_that_append_at_once",
    "Wine keeps a deleted file until it is closed": r"a_deleted_ledger_starts_again",
    "CTranslate2 aborts under Wine": r"test_local\.py|/fitted/",
    "Wine cannot give libcurl a file of certificates": r"(authority|tunnelled).*\[fast-sync",
    "Wine lacks a socket option that anthropic sets": r"sdks_streams_and_managers\[.*messages",
    "Our commands are not installed as programs under Wine": r"test_mcp\.py::test_the_manual",
}


def reason_to_skip(item):
    if sys.platform != "win32":
        return None
    text = "\n".join([item.nodeid, *item.fixturenames, inspect.getsource(item.function)])
    rules = POSIX_ONLY | (WINE_LIMITS if UNDER_WINE else {})
    return next((reason for reason, pattern in rules.items() if re.search(pattern, text)), None)

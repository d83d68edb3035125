import subprocess
import sys
import threading

from dsh_support.files import write_atomically
from dsh_support.journal import Journal, read_journal, read_journal_backwards

WRITER = """
import sys
from pathlib import Path
from dsh_support.journal import Journal

journal, first = Journal(Path(sys.argv[1])), int(sys.argv[2])
print(flush=True)
sys.stdin.read()
for number in range(first, first + 2000):
    journal.append(b"%d\\n" % number)
"""


def test_processes_that_append_at_once_lose_no_line(tmp_path):
    path, pipes = tmp_path / "账本.jsonl", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITER, path]
    writers = [subprocess.Popen([*command, first], **pipes) for first in ("0", "2000", "4000")]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    rows = list(read_journal(path, int))
    assert sorted(rows) == list(range(6000))
    assert list(read_journal_backwards(path, int)) == rows[::-1]


def test_an_open_journal_can_be_moved_and_then_starts_again(tmp_path):
    path, moved = tmp_path / "today.jsonl", tmp_path / "moved.jsonl"
    journal = Journal(path)
    journal.append(b"1\n")
    path.rename(moved)
    journal.append(b"2\n")
    assert (moved.read_bytes(), path.read_bytes()) == (b"1\n", b"2\n")


def test_an_open_journal_can_be_deleted(tmp_path):
    journal = Journal(tmp_path / "today.jsonl")
    journal.append(b"1\n")
    journal.path.unlink()
    journal.close()
    assert not journal.path.exists()


def test_a_file_is_replaced_although_someone_is_reading_it(tmp_path):
    path = tmp_path / "settings"
    path.write_bytes(b"old")
    threading.Timer(0.1, path.open("rb").close).start()
    write_atomically(path, b"new")
    assert path.read_bytes() == b"new"

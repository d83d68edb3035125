import io
import sys

import msgspec
import pytest

from dsh_support import rows
from dsh_support.rows import RowError, read_rows


class Row(msgspec.Struct):
    text: str


TEXT = '{"text": "naïve\u2028你好"}\n\n \t\n{"text": "b", "other": 1}'
EXPECTED = [(1, Row("naïve\u2028你好")), (4, Row("b"))]


@pytest.fixture
def saved(tmp_path):
    def save(data):
        (tmp_path / "rows.jsonl").write_bytes(data)
        return tmp_path / "rows.jsonl"

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_every_way_of_saving_gives_the_same_rows(saved, encoding, newline):
    assert list(read_rows(saved(TEXT.replace("\n", newline).encode(encoding)), Row)) == EXPECTED


def test_joined_and_empty_files(saved):
    assert len(list(read_rows(saved('{"text": "a"}\n'.encode("utf-8-sig") * 2), Row))) == 2
    assert list(read_rows(saved(b""), Row)) == []


def test_standard_input_is_read_and_left_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode("utf-16"))))
    assert list(read_rows("-", Row)) == EXPECTED
    assert not sys.stdin.closed


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": 1}', r"Expected `str`.*\$\.text"),
        (b"{", "JSON Lines"),
        (b'[{"text": "a"}]', "JSON Lines"),
        (b'{"text": "caf\xe9"}', "save the file as UTF-8"),
        (b'{"other": ' + b"[" * 500_000, "nested too deeply"),
    ],
    ids=["type", "torn", "array", "latin-1", "deep"],
)
def test_good_rows_come_first_and_an_error_names_its_line(saved, line, cause):
    reader = read_rows(saved(b'{"text": "a"}\n\n' + line), Row)
    assert next(reader) == (1, Row("a"))
    with pytest.raises(RowError, match=rf"rows\.jsonl, line 3: .*{cause}"):
        next(reader)


def test_an_endless_line_is_refused(saved, monkeypatch):
    monkeypatch.setattr(rows, "MAX_LINE_CHARS", 100)
    with pytest.raises(RowError, match="line 1: is longer than 100"):
        list(read_rows(saved(b"1" * 1000), Row))

"""The search behind both pages, on a journal of its own, and the pages' words."""

import json
import random
import re
import tomllib

import msgspec
import pytest

from dsh_support.pages.search import Finder, Query, Summary
from tests.manual import ROOT


class Row(msgspec.Struct):
    item: int
    begins: bool
    ends: bool


class Even(Summary):
    def __init__(self):
        self.rows = 0

    def add(self, query, rows):
        is_found = query.admits({}, ["odd" if rows[0].item % 2 else "even"])
        self.rows += is_found * len(rows)
        return is_found

    def document(self, query):
        return {"rows": self.rows}


@pytest.fixture
def taken():
    return []


@pytest.fixture
def find(tmp_path, taken):
    def role_of(row):
        taken.append(row)
        return row.item, row.begins, row.ends

    finder = Finder(row_type=Row, role_of=role_of, summary=Even, shown=lambda rows: rows[0].item)
    return finder.over(tmp_path)


def line(item, begins=True, ends=True):
    return json.dumps({"item": item, "begins": begins, "ends": ends}).encode() + b"\n"


def items(page):
    return [each["item"] for each in page["items"]]


@pytest.mark.parametrize("seed", range(5))
def test_paging_reaches_each_match_once_while_the_journal_grows(tmp_path, find, taken, seed):
    chance, lines, unended = random.Random(seed), [], []
    for item in range(120):
        lines.append(line(item, ends=(ends := chance.random() < 0.5)))
        unended += [] if ends else [item]
        if unended and chance.random() < 0.4:
            lines.append(line(unended.pop(chance.randrange(len(unended))), begins=False))
    for day, part in (("2027-01-01", lines[:70]), ("2027-01-02", lines[70:])):
        unwritten = b"\xef\xbb\xbf" + b"".join(part[:9]) + b'{"torn\n\r\n' + b"".join(part[9:])
        while unwritten:
            with (tmp_path / f"{day}.jsonl").open("ab") as file:
                unwritten = unwritten[file.write(unwritten[: chance.randrange(1, 99)]) :]
            find(Query(text="EVEN"))

    pages = [find(Query(text="EVEN", limit=7))]
    while (older := pages[-1]["pages"]["older"]) is not None:
        pages.append(find(Query(text="EVEN", limit=7, before=int(older))))
    assert [item for page in pages for item in items(page)] == list(range(118, -1, -2))
    assert find(Query(text="EVEN", limit=7, before=int(pages[2]["pages"]["newer"]))) == pages[1]
    assert pages[0]["rows"] == sum(json.loads(each)["item"] % 2 == 0 for each in lines)
    assert len(taken) == len(lines)


@pytest.mark.parametrize("now", [[], [7], [7, 8, 9], [1, 7, 8]])
def test_a_file_that_is_deleted_or_rewritten_is_read_afresh(tmp_path, find, now):
    day = tmp_path / "2027-01-01.jsonl"
    day.write_bytes(line(1) + line(2))
    assert items(find(Query())) == [2, 1]
    day.unlink()
    if now:
        day.write_bytes(b"".join(map(line, now)))
    assert items(find(Query())) == now[::-1]


def test_items_that_never_end_are_all_found(tmp_path, find):
    rows = b"".join(line(item, ends=False) for item in range(10_050))
    (tmp_path / "2027-01-01.jsonl").write_bytes(rows)
    (tmp_path / "2027-99-99.jsonl").write_bytes(line(1))
    page = find(Query(limit=2))
    assert (page["found"], items(page)) == (10_050, [10_049, 10_048])
    assert items(find(Query(limit=2, before=int(page["pages"]["oldest"])))) == [1, 0]


def test_each_text_is_in_both_languages_with_the_same_blanks():
    files = list(ROOT.glob("packages/*/src/**/words.toml"))
    assert len(files) == 3
    for file in files:
        for key, texts in tomllib.loads(file.read_text(encoding="utf-8")).items():
            english, chinese = (set(re.findall(r"{\w+}", text)) for text in texts)
            assert english == chinese, key

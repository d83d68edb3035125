import csv
import datetime
import io
import json
import random
import sys
import tracemalloc
from pathlib import Path

import msgspec
import pytest

from dsh_support.extras import MissingExtraError
from dsh_support.rows import RowError
from dsh_support.tables import Source, Table

CLEAN = 'id,text\n1,"Jam, again; twice"\n2,"Two\nlines"\n3,打印机\n'
ROWS = [
    {"id": "1", "text": "Jam, again; twice"},
    {"id": "2", "text": "Two\nlines"},
    {"id": "3", "text": "打印机"},
]


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, content=None, named=(), **options):
    if content is not None:
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(Table(Source(name, **options), named))


def values(*arguments, **options):
    return [row.value for row in read(*arguments, **options)]


def workbook():
    pytest.importorskip("python_calamine")
    return pytest.importorskip("xlsxwriter").Workbook("in.xlsx")


def write_table(sheet, top=0, left=0):
    for line, cells in enumerate([["id", "text"], *([int(r["id"]), r["text"]] for r in ROWS)]):
        sheet.write_row(top + line, left, cells)


@pytest.mark.parametrize(
    ("name", "content", "lines"),
    [
        ("in.csv", CLEAN, [2, 3, 5]),
        ("in.csv", f"Tickets, in May\nBy Ann\n\n{CLEAN}", [5, 6, 8]),
        ("in.csv", "Tickets;\n" + CLEAN.replace(",", ";").replace("Jam;", "Jam,"), [3, 4, 6]),
        ("in.jsonl", "\n\n".join(map(json.dumps, ROWS)), [1, 3, 5]),
        ("in.jsonl", json.dumps(ROWS), [1, 1, 1]),
        ("in.json", "\n" + json.dumps(ROWS, indent=2), [3, 7, 11]),
    ],
)
def test_each_format_gives_the_same_rows_with_their_lines(name, content, lines):
    rows = read(name, content, ["Text"])
    assert [(row.line, row.value) for row in rows] == list(zip(lines, ROWS, strict=True))
    assert rows[2].cell("Text") == "打印机"


def test_random_tables_come_back_as_they_were_written():
    chance = random.Random(1)
    for _ in range(200):
        names = [f"c{n}" for n in range(chance.randint(2, 5))]
        # A TSV's cell with both tabs and line breaks may be refused, as it can pass for rows.
        delimiter = chance.choice(",;\t|")
        letters = 'a ,;|"é' + (chance.choice("\t\n") if delimiter == "\t" else "\t\n")
        rows = [
            {name: "x" + "".join(chance.choices(letters, k=5)) for name in names}
            for _ in range(chance.randint(1, 70))
        ]
        text = io.StringIO("A title\n" * chance.randint(0, 2))
        text.seek(0, io.SEEK_END)
        writer = csv.DictWriter(text, names, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
        assert values("in.csv", text.getvalue(), [chance.choice(names)]) == rows


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("in.csv", "Hello,\nJam, again\nRegards,\nAnn, IT"),
        ("in.csv", "你好\n我的卡,丢了"),
        ("in.csv", "Help\nAlso, the lift\nThanks, Ann"),
        ("in.csv", "Laptop $1,200\nMouse $1,050"),
        ("in.csv", "Ordered Jan 3, 2024\nArrived Jan 9, 2024"),
        ("in.tsv", "Error:\n\tat main\n\tat run"),
    ],
)
def test_a_cell_of_several_lines_may_hold_the_separator(name, text):
    content = 'id{0}text\n1{0}"{1}"\n'.format("," if name == "in.csv" else "\t", text)
    assert values(name, content, ["text"]) == [{"id": "1", "text": text}]


@pytest.mark.parametrize("names", [["text"], ["who", "text"]])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_quotes_and_line_breaks_in_cells_that_were_quoted_are_read(names, quoting):
    texts = ['a 9" nail', 'Hi, you\nmy, 27"', '"Hi."', 'Say "no", Bo\n\n"Bye", Cy', '"', '=""']
    rows = [dict.fromkeys(names, "Ann Lee") | {"text": text} for text in texts]
    writer = csv.DictWriter(content := io.StringIO(), names, quoting=quoting)
    writer.writeheader()
    writer.writerows(rows)
    assert values("in.csv", content.getvalue(), ["text"]) == rows


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('id,text\n1,a 9" nail\n2,"Two\nlines"\n', ['a 9" nail', "Two\nlines"]),
        ('id,text\n="007","Hello,\nJam, again"\n', ["Hello,\nJam, again"]),
    ],
)
def test_a_bare_quote_is_read_where_no_row_can_have_been_lost(content, texts):
    assert [row["text"] for row in values("in.csv", content, ["text"])] == texts


@pytest.mark.parametrize(
    "content", ["1,a,\n2,b,\n", "1,a\n2,b\n", "1,a,,\n2,b,,\n", "1,a,,\n2,b\n"]
)
def test_empty_cells_at_the_end_of_a_row_may_be_left_out_or_added(content):
    rows = values("in.csv", f"id,text,tag\n{content}", ["text"])
    assert rows == [{"id": "1", "text": "a", "tag": ""}, {"id": "2", "text": "b", "tag": ""}]


@pytest.mark.parametrize("ids", [("1a2f", "b77c"), ("iPhone15", "Printer"), ("1", "2", "Total")])
def test_short_rows_are_not_taken_for_one_broken_row(ids):
    content = "id,text,tag\n" + "".join(f"{each},a\n" for each in ids)
    assert [row["id"] for row in values("in.csv", content, ["text"])] == list(ids)


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("in.tsv", ["Jam, again", "Lift"]),
        ("in.tsv", ["Jam, again", "Lift, too"]),
        ("in.csv", ["Jam; again", "Lift; too"]),
    ],
)
def test_a_single_column_may_hold_another_formats_separator(name, texts):
    assert values(name, "\n".join(["text", *texts]), ["text"]) == [{"text": t} for t in texts]


def test_a_cell_of_a_single_column_may_hold_a_table():
    assert values("in.csv", 'text\n"1,a\n2,b"\nc\n', ["text"])[0] == {"text": "1,a\n2,b"}


def test_a_row_may_be_only_its_id_and_a_note_may_follow_the_rows():
    rows = values("in.csv", "id,text\n1,a\n2\n3,c\nExported today\n", ["text"])
    assert [row["text"] for row in rows] == ["a", "", "c", ""]


@pytest.mark.parametrize("table", ["text\nJam\nLift", "text,id\nJam,1\nLift,2"])
def test_a_markdown_fence_around_a_table_is_no_row(table):
    rows = values("in.csv", f"```csv\n{table}\n```\n", ["text"])
    assert [row["text"] for row in rows] == ["Jam", "Lift"]


def test_a_single_column_may_hold_its_own_name_in_another_case():
    rows = values("in.csv", "feedback\nSlow\nFeedback\nfeedback\n", ["feedback"])
    assert rows == [{"feedback": "Slow"}, {"feedback": "Feedback"}]


@pytest.mark.parametrize("again", ["id,text", "\ufeffID, Text,", "Tickets\n\nid,text"])
def test_a_header_that_is_repeated_on_each_page_is_no_row(again):
    pages = f"Tickets\n{CLEAN}" + f"{again}\n{CLEAN.partition(chr(10))[2]}" * 30
    assert values("in.csv", pages, ["text"]) == ROWS * 31


def test_another_encoding_is_read_only_when_named():
    with pytest.raises(RowError, match=r"line 5: is not UTF-8.*--encoding"):
        read("in.csv", CLEAN.encode("gbk"))
    assert values("in.csv", encoding="gbk") == ROWS
    assert values("in.csv", CLEAN.encode("utf-8-sig"), encoding="utf-8") == ROWS


def test_lists_on_their_own_lines_are_rows():
    assert values("in.json", '["a"]\n["b"]\n') == [["a"], ["b"]]
    assert values("in.jsonl", '["a", "b"]\n') == [["a", "b"]]
    assert values("in.json", '["a", "b"]\n') == ["a", "b"]


@pytest.mark.parametrize("layout", ["{}", "[\n{}]"])
def test_numbers_can_be_written_back_as_they_came(layout):
    text = '{"a":12345678901234567.89,"b":[1.10,1e3],"c":123456789012345678901234567890}'
    (row,) = read("in.json", layout.format(text))
    assert msgspec.json.encode(row.exact()).decode() == text
    assert row.value["b"] == [1.1, 1000]


@pytest.mark.parametrize("layout", ["{}\n{}\n{}", "[{},\n{},\n{}]"])
def test_a_fault_of_one_row_spares_the_others(layout):
    rows = read("in.json", layout.format(r'{"a": "cut \ud83d"}', '{"a": NaN}', '{"a": "b"}'))
    assert [row.exact() for row in rows] == [{"a": "cut \ufffd"}, {"a": None}, {"a": "b"}]
    assert ["surrogate" in rows[0].fault(), "NaN" in rows[1].fault(["A"])] == [True, True]
    assert [rows[0].fault(["b"]), rows[2].fault()] == [None, None]


def test_a_spoiled_cell_changes_no_other():
    text = r'{"a":[-Infinity,1e999,"\ud83d"],"b":"\"NaN\" \\","c":1.10,"d":true}'
    (row,) = read("in.jsonl", text)
    shown = '{"a":[null,null,"\ufffd"]' + text[text.index(',"b"') :]
    assert (msgspec.json.encode(row.exact()).decode(), row.fault("bcd")) == (shown, None)


def test_repeated_and_blank_names_do_not_matter_beside_the_named_columns():
    export = "Tag,text,,Tag,\nx,Jam,7,y,\nz,Lift,,,\n"
    assert values("in.csv", export, ["text"]) == [
        {"Tag": "x", "text": "Jam", "Tag (2)": "y", "(column 3)": "7"},
        {"Tag": "z", "text": "Lift", "Tag (2)": ""},
    ]
    with pytest.raises(RowError, match="'Tag' twice"):
        read("in.csv", named=["tag"])
    with pytest.raises(RowError, match="under no name"):
        read("in.csv")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", "id,kind\n1,text\n2,b\n", "no column 'text'"),
        ("in.csv", "Tickets\nid,texts\n1,a\n", "did you mean 'texts'"),
        ("in.csv", "id,text\n1,a, b\n", "line 2: has a cell under no name"),
        ("in.csv", "id,text,\n1,Hello, I was charged twice\n", "line 2: has a cell under no name"),
        ("in.csv", "id;text;;\n1;a;;\n2;b; c;\n", "line 3: has a cell under no name"),
        ("in.csv", "id,text,tag\n1,a,x\n2,b, c,\n3,d,\n", "line 3: has a cell under no name"),
        ("in.csv", "id,text,tag\n1,Hello\nthere,x\n", "line 2: seems to go on in line 3"),
        ("in.csv", "id,text\n1,Hello\nthere\n2,b\n", "line 2: seems to go on in line 3"),
        ("in.tsv", "id\ttext\nT-9\tHi\n\nOrder 7\nAnn\nT-10\tb\n", "line 2: .* on in line 4"),
        ("in.csv", "id,text\n1,a\ntext,id\nb,2\n", "line 3: is a header with its columns in"),
        ("in.tsv", 'id\ttext\n1\t"Hi\n2\tb\n3\tmy 27"\n4\td\n', "line 2: .* closed on line 4"),
        ("in.tsv", 'text\ttag\n"Hi\tx\nmy 27"\ty\n', "line 2: .* closed on line 3"),
        ("in.tsv", 'a\ttext\tb\nx\t"Hi\ty\n\nx\tok\t27"\n', "line 2: .* closed on line 4"),
        ("in.csv", 'id,text\nT-9,"Hi\nT-10,b, c\nT-11,27"\n', "line 2: .* closed on line 4"),
        ("in.csv", 'text;stars\n"Hi;1\nmy 27";5\n', "line 2: .* closed on line 3"),
        ("in.csv", 'text,tag\r\n"Hi,bug\r\nok,idea\r\nmy 27",bug\r\n', "closed on line 4"),
        ("in.csv", 'id,text\nab3f,"Hi\n9c1d,b\n77ee,my 27"\n', "line 2: .* closed on line 4"),
        ("in.csv", 'text\n"Hi\nok\nmy 27"\na 9" nail\n', "line 2: .* line 4, although line 5"),
        ("in.csv", 'text\nSay "no"\n"Hi.\nBye."\n', "line 3: .* line 4, although line 2"),
        ("in.csv", 'who,text\nAnn,"Hi\nBo Li,my 27"\nCy,a "b"\n', "line 2: .* although line 4"),
        ("in.csv", "id,text\n", "has no rows"),
        ("in.jsonl", '{"texts": 1}', "did you mean 'texts'"),
        ("in.jsonl", '{"text": 1}\n{"text":', "line 2: is not valid JSON"),
        ("in.json", '[{"text": 1},\n\n{"text": 2}', "line 3: is not valid JSON"),
        ("in.json", '[\n{"text": 1}]\n[]', "line 3: is not valid JSON"),
        ("in.json", "[]", "has no rows"),
        pytest.param("in.json", "[" * 500_000, "nested too deeply", id="deep"),
        ("in.txt", "id,text\n1,a\n", "give --delimiter"),
        ("in.parquet", "", "save it as"),
    ],
)
def test_a_fault_of_the_file_is_named(name, content, cause):
    with pytest.raises(RowError, match=cause):
        read(name, content, ["text"])


@pytest.mark.parametrize(("name", "line"), [("in.csv", "a,b\n"), ("in.jsonl", '{"a": "b"}\n')])
def test_memory_does_not_grow_with_the_file(name, line):
    Path(name).write_text(line.upper().replace("A", "c") + line * 50_000)
    tracemalloc.start()
    count = sum(1 for _ in Table(Source(name)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count >= 49_999
    assert peak < 500_000


def test_cells_of_a_workbook_read_as_they_show():
    with workbook() as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, list("abcdefghi"))
        sheet.write_row(1, 0, [1234567890123, 0.1 + 0.2, True, "007"])
        sheet.write(1, 4, datetime.date(2026, 5, 4), book.add_format({"num_format": "dd/mm/yy"}))
        moment = datetime.datetime.fromisoformat("2026-05-04 09:30")
        sheet.write(1, 5, moment, book.add_format({"num_format": "d mmm hh:mm"}))
        sheet.write(1, 6, 1.5, book.add_format({"num_format": "[h]:mm:ss"}))
        sheet.write_formula(1, 7, "=1+1", None, 2)
        sheet.write_formula(1, 8, "=NA()", None, "#N/A")
    assert list(values("in.xlsx")[0].values()) == [
        *("1234567890123", "0.3", "TRUE", "007", "2026-05-04", "2026-05-04 09:30:00"),
        *("36:00:00", "2", "#N/A"),
    ]


@pytest.mark.parametrize("saved", [0, ""])
def test_a_formula_that_was_never_calculated_is_not_taken_for_its_value(saved):
    with workbook() as book:
        book.add_worksheet("Notes")
        sheet = book.add_worksheet("Rows")
        sheet.write_row(0, 26, ["text", "whole"])
        sheet.write_column(1, 26, ["Jam", "Lift"])
        sheet.write_formula(1, 27, '=AA2&"!"', None, "Jam!")
        sheet.write_formula(2, 27, '=AA3&"!"', None, saved)
    for named in (["Whole"], []):
        with pytest.raises(RowError, match="line 3: has a formula that was never calculated"):
            read("in.xlsx", named=named, sheet="Rows")
    first, second = read("in.xlsx", named=["text"])
    assert (first.fault(), second.fault(["text"])) == (None, None)
    assert "never calculated" in second.fault()


def test_a_merged_title_is_passed_over_and_a_merged_cell_belongs_to_each_row():
    with workbook() as book:
        sheet = book.add_worksheet()
        sheet.merge_range("C2:E3", "Tickets")
        write_table(sheet, top=4, left=2)
        sheet.write("E5", "team")
        sheet.merge_range("E6:E7", "it")
    teams = zip(ROWS, ["it", "it", ""], strict=True)
    assert values("in.xlsx") == [row | {"team": team} for row, team in teams]
    assert [row.line for row in read("in.xlsx")] == [6, 7, 8]


@pytest.mark.parametrize("named", [[], ["text"], ["Plan"], ["text", "Plan"]])
@pytest.mark.parametrize("layout", ["merged down", "left blank", "all grouped"])
def test_a_header_of_two_rows_names_each_column_by_its_lowest_cell(layout, named):
    with workbook() as book:
        sheet = book.add_worksheet()
        for top in (1, 5):  # two pages
            sheet.merge_range(top - 1, 1, top - 1, 4, "Tickets")
            sheet.merge_range(top, 3, top, 4, "Account")
            sheet.write_row(top + 1, 3, ["Plan", "Seats"])
            if layout == "merged down":
                sheet.merge_range(top, 1, top + 1, 1, "id")
                sheet.merge_range(top, 2, top + 1, 2, "text")
            elif layout == "left blank":
                sheet.write_row(top, 1, ["id", "text"])
            else:
                sheet.merge_range(top, 1, top, 2, "Ticket")
                sheet.write_row(top + 1, 1, ["id", "text"])
            sheet.write_row(top + 2, 1, [1, "Jam", "Pro", 5])
    row = {"id": "1", "text": "Jam", "Plan": "Pro", "Seats": "5"}
    assert [(each.line, each.value) for each in read("in.xlsx", named=named)] == [
        (4, row),
        (8, row),
    ]


def test_a_name_that_is_merged_across_does_not_make_the_first_row_a_header():
    with workbook() as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "text")
        sheet.merge_range("B1:C1", "name")
        sheet.write_row(1, 0, ["Jam", "Ann", "Lee"])
    assert values("in.xlsx", named=["text"]) == [
        {"text": "Jam", "name": "Ann", "(column 3)": "Lee"}
    ]


def test_the_sheet_is_the_one_named_or_the_first_visible_with_the_columns():
    with workbook() as book:
        book.add_worksheet("Empty")
        hidden = book.add_worksheet("Old")
        hidden.write_column(0, 0, ["text", "stale"])
        hidden.hide()
        book.add_worksheet("Notes").write_column(0, 0, ["note", "a"])
        write_table(book.add_worksheet("Tickets"))
    assert values("in.xlsx", named=["text"]) == values("in.xlsx", sheet="tickets") == ROWS
    assert values("in.xlsx") == [{"note": "a"}]
    with pytest.raises(RowError, match="no sheet 'Ticket'; did you mean 'Tickets'"):
        read("in.xlsx", sheet="Ticket")
    with pytest.raises(RowError, match="leave out --sheet"):
        read("in.csv", CLEAN, sheet="Tickets")
    with pytest.raises(RowError, match="save it again"):
        read("in.xlsx", b"PK")


def test_a_workbook_names_the_package_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(MissingExtraError, match="pip install python-calamine"):
        read("in.xlsx", b"PK")

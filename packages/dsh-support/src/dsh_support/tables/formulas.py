"""Finding a workbook's formulas that have never been calculated.

A library that writes a formula saves nothing or 0 as its value, and asks the spreadsheet to
calculate it on opening. calamine shows that stand-in like any other value.
"""

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+)(\d+)"[^<]*+<f\b[^<]*+(?:</f>)?(?:<v ?/>|<v>0?</v>)?</c>'
)


def uncalculated_cells(path: str, sheet: str) -> Iterator[tuple[int, int]]:
    """Each one's line, counted from 1, and its column, counted from 0."""
    # calamine also reads an older format under this extension, and parts with unusual names.
    with suppress(BadZipFile, KeyError), ZipFile(path) as archive:
        book = archive.read("xl/workbook.xml")
        if not re.search(rb'fullCalcOnLoad="(?:1|true)"', book):
            return
        cells = archive.read(_sheet_part(book, archive.read("xl/_rels/workbook.xml.rels"), sheet))
        for cell in _UNCALCULATED.finditer(cells) if b"<f" in cells else ():
            column = reduce(lambda number, letter: number * 26 + letter - ord("A") + 1, cell[1], 0)
            yield int(cell[2]), column - 1


def _sheet_part(book: bytes, relations: bytes, sheet: str) -> str:
    links = {
        each.get("name"): link
        for each in ElementTree.fromstring(book).iterfind(".//{*}sheet")
        for key, link in each.items()
        if key.endswith("}id")
    }
    targets = {each.get("Id"): each.attrib["Target"] for each in ElementTree.fromstring(relations)}
    return posixpath.join("xl", targets[links[sheet]]).lstrip("/")

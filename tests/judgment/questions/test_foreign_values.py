"""Paths, and the values of pandas, NumPy, Pydantic and TypeSafe's SDK, in a state."""

import json
from datetime import datetime
from fractions import Fraction
from ipaddress import ip_network
from pathlib import Path, PurePosixPath, PureWindowsPath

import numpy as np
import pydantic
import pytest

from dsh_judgment import JudgmentError, image, noul
from dsh_judgment.testing import FakeJudge
from tests.judgment.pictures import png

from .test_objects import NOUL, Customer, Order, sent

PNG = png()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Path("notes.txt"), "notes.txt"),
        (PureWindowsPath("C:/a/b"), "C:\\a\\b"),
        ({PurePosixPath("a/b"): 1}, {"a/b": 1}),
        (ip_network("192.0.2.0/24"), "192.0.2.0/24"),
        (Fraction(1, 3), "1/3"),
        (pydantic.HttpUrl("https://shop.test/a"), "https://shop.test/a"),
        (pydantic.SecretStr("hunter2"), "**********"),
        ([np.int64(7), np.bool_(True), np.float32(0.1), np.str_("a")], [7, True, 0.1, "a"]),
        (np.datetime64("2027-01-02T03:04:05.000000000"), "2027-01-02T03:04:05"),
        (np.datetime64("2027-01-02"), "2027-01-02"),
        (np.timedelta64(90 * 10**9, "ns"), "PT90S"),
        ([np.datetime64("NaT", "ns"), np.timedelta64("NaT", "s")], [None, None]),
    ],
)
def test_a_value_is_sent_as_its_usual_json(value, expected):
    assert sent({"it": value}) == {"it": expected}
    assert sent(Order(extra=[value] * 20))["extra"] == [expected] * 20


def test_a_row_of_pandas_has_null_for_what_is_missing():
    pd = pytest.importorskip("pandas")
    row = {"at": pd.Timestamp("2027-01-02"), "took": pd.Timedelta("90s"), "a": pd.NaT, "b": pd.NA}
    assert sent(row) == {"at": "2027-01-02T00:00:00", "took": "PT90S", "a": None, "b": None}

    class Ticket(pydantic.BaseModel):
        closed: datetime

    for state, remedy in ((Ticket(closed=pd.NaT), "use None"), (pd.Series(row), "to_dict")):
        with pytest.raises(JudgmentError, match=remedy):
            FakeJudge().ask(state, NOUL)


@pytest.mark.parametrize(
    ("state", "remedy"),
    [
        (Path("ticket.txt"), "give the file's text"),
        ({"it": np.zeros((2, 2))}, "tolist"),
        ({"it": np.float32("nan")}, "NaN"),
        ({"it": np.timedelta64(2, "M")}, "timedelta64"),
        ({"it": type("PngImageFile", (), {})()}, "put image"),
    ],
)
def test_what_has_no_faithful_form_is_refused_with_its_remedy(state, remedy):
    with pytest.raises(JudgmentError, match=remedy):
        FakeJudge().ask(state, NOUL)


def assert_refused_in_text(picture):
    text = f"Is {picture} damaged?"
    for state, questions in ((text, NOUL), ([{"a": text}], NOUL), ("x", {"q": noul(text)})):
        with pytest.raises(JudgmentError, match="put it beside the text"):
            FakeJudge().ask(state, questions)


def test_an_image_that_was_formatted_into_text_is_refused():
    assert_refused_in_text(image(PNG))
    assert_refused_in_text(json.dumps({"photo": image(PNG)}, default=str))
    code = "if data.startswith(b'\\x89PNG'): return {'kind': 'image'}  # <image:1>"
    assert sent(code) == code


def test_an_image_of_typesafes_sdk_is_seen_or_refused(tmp_path):
    sdk = pytest.importorskip("typesafe_sdk")
    (tmp_path / "a.png").write_bytes(PNG)
    judge = FakeJudge()
    for theirs in (sdk.Image(PNG), sdk.Image(tmp_path / "a.png")):
        assert judge.fingerprint({"a": theirs}, NOUL) == judge.fingerprint({"a": image(PNG)}, NOUL)
    assert_refused_in_text(theirs)
    assert_refused_in_text([sdk.Image(PNG)])
    with pytest.raises(JudgmentError, match="image"):
        judge.ask(Customer(extra=theirs), NOUL)

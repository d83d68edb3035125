"""The calibration report's HTML file in headless Chromium."""

from pathlib import Path

import pytest

from dsh_judgment import noul
from tests.browser import chromium, visit  # noqa: F401 - fixtures
from tests.judgment.tools.test_calibrate import calibrate, row  # noqa: F401 - a fixture

pytestmark = pytest.mark.browser


def test_a_stopped_run_with_long_prompts_fits_the_window(calibrate, visit):  # noqa: F811
    purpose = '[purposes.tuning]\nconnection = "main"\nquota = { callsPerHour = 6 }'
    rows = [row(0.9, True, noul(prompt)) for prompt in ("Is it so? " * 40, "x" * 400)] * 5
    arguments = ["--purpose=tuning", "--concurrency=1", "--by=question", "--html=r.html"]
    calibrate(rows, *arguments, settings=purpose)
    page = visit("data:,")
    page.set_content(Path("r.html").read_text(encoding="utf-8"))
    notice = page.get_by_role("alert")
    assert "stopped early" in notice.inner_text()
    assert notice.bounding_box()["y"] < 100
    assert page.get_by_text("more rows").count()
    tables = page.get_by_role("region")
    assert tables.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert tables.evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")

"""A report as one HTML file, with no script and nothing to fetch. Importing this needs Jinja."""

from importlib.resources import files

import jinja2

from .figures import Report
from .tables import notices, share, tables


def render(report: Report, source: str) -> str:
    text = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    look = files("dsh_support").joinpath("pages/static/shared.css").read_text(encoding="utf-8")
    return environment.from_string(text).render(
        report=report,
        tables=tables(report),
        source=source,
        look=look,
        share=share,
        notices=notices(report),
    )

"""Show a report as one page that needs no script and no network."""

from __future__ import annotations

import jinja2

from onnx_hone.report.outline import headline, outline
from onnx_hone.report.schema import Report
from onnx_hone.report.words import printable

_MOST_NODES_LISTED = 500
_LONG_LISTS = ("Operators", "Rules", "Q/DQ pairs", "Weights")


def render_page(report: Report) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("onnx_hone.report"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["printable"] = printable
    sections = outline(report)
    # What decides whether to ship comes first.
    sections.sort(key=lambda section: (section.title in _LONG_LISTS, not section.strips))
    page = environment.get_template("page.html")
    return page.render(report=report, headline=headline(report), sections=sections, most=_MOST_NODES_LISTED)

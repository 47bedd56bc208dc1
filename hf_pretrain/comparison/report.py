"""`report.html`: one file, with no script and nothing to fetch."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from .._files import write_whole
from .charts import Charts, as_svg
from .table import notes, table_rows

_MOST_CLASSES = 12  # With more, the confusions are a list and not a matrix.


def write_report(results: dict[str, Any], folder: Path) -> None:
    """Write `report.html`, and its first chart by itself as `learning_curve.svg`."""
    from jinja2 import Environment

    charts = Charts(results)
    if len(results["winners"]) > 1:
        first_title = "Learning curves: the test score by number of labels"
        first_chart = as_svg(charts.score_against_labels)
    else:
        first_title = "The test scores, with their 95% intervals"
        first_chart = as_svg(charts.score_of_each_model)
    pictures = {
        first_title: first_chart,
        "The test score by training time": as_svg(charts.score_against_time),
        "Pre-training loss": as_svg(charts.pretraining_loss),
        "Fine-tuning loss": as_svg(charts.fine_tuning_loss),
    }
    winner = results["winners"][-1]
    counts = {(cell["expected"], cell["predicted"]): cell["count"] for cell in winner["confusions"]}
    classes = sorted({name for pair in counts for name in pair})
    template = files(__package__).joinpath("report.html").read_text("utf-8")
    page = (
        Environment(autoescape=True)
        .from_string(template)
        .render(
            results=results,
            winner=winner,
            rows=table_rows(results),
            notes=notes(results),
            pictures=pictures,
            counts=counts,
            classes=classes if len(classes) <= _MOST_CLASSES else [],
        )
    )
    write_whole(folder / "report.html", page)
    write_whole(folder / "learning_curve.svg", first_chart)

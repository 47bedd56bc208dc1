"""`report.html`: one file, with no script and nothing to fetch."""

import io
from collections import defaultdict
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._files import write_whole
from .table import Entry, notes, table_rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SPARSE_DOTS = (0, (1, 4))
_LINE_STYLES = {"scratch": ":", "baseline": "--", "self-trained": "-.", "vectors only": _SPARSE_DOTS}
_SUFFIXES = {"scratch": " from scratch", "self-trained": ", self-trained", "vectors only": ", vectors only"}
_COLOURS = 10  # matplotlib's cycle has so many.
_CHART_INCHES = (8, 4)
_MOST_CLASSES = 12  # With more, the confusions are a list and not a matrix.


class _Charts:
    """A method keeps its colour in every chart, and a dotted line or a hollow mark is the same from scratch."""

    def __init__(self, results: dict[str, Any]) -> None:
        self._loss_curves = results["loss_curves"]
        self._entries = [entry for entry in results["entries"] if "score" in entry]
        self._score_label = f"Test {results['measure']}, %"
        methods = sorted({entry["method"] for entry in results["entries"] if entry["variant"] != "baseline"})
        self._colours = {method: f"C{index % _COLOURS}" for index, method in enumerate(methods)}

    def _style(self, entry: Entry) -> dict[str, Any]:
        variant = entry["variant"]
        colour = self._colours.get(entry["method"], "black")
        return {
            "color": colour,
            "linestyle": _LINE_STYLES.get(variant, "-"),
            "markerfacecolor": "white" if variant == "scratch" else colour,
            "label": entry["method"] + _SUFFIXES.get(variant, ""),
        }

    def score_against_labels(self, axes: "Axes") -> None:
        curves = defaultdict(list)
        for entry in self._entries:
            curves[entry["method"], entry["variant"]].append(entry)
        for points in sorted(curves.values(), key=lambda points: -points[-1]["score"]):
            label_counts = [point["labels"] for point in points]
            percentages = [100 * point["score"] for point in points]
            axes.plot(label_counts, percentages, marker="o", **self._style(points[0]))
        axes.set(xscale="log", xlabel="Labelled examples", ylabel=self._score_label)
        ticks = sorted({entry["labels"] for entry in self._entries})
        axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
        axes.set_xticks([], minor=True)

    def score_against_time(self, axes: "Axes") -> None:
        most_labels = max(entry["labels"] for entry in self._entries)
        for entry in self._entries:
            if entry["labels"] != most_labels:
                continue
            low, high = entry["interval"]
            style = self._style(entry)
            style["linestyle"] = "none"
            axes.vlines(entry["training_seconds"], 100 * low, 100 * high, color=style["color"], alpha=0.4)
            axes.plot(entry["training_seconds"], 100 * entry["score"], marker="o", **style)
        axes.set(xlabel=f"Training seconds with {most_labels:,} labels", ylabel=self._score_label)

    def pretraining_loss(self, axes: "Axes") -> None:
        self._losses(axes, "pre-training", [curve for curve in self._loss_curves if not curve["labels"]])

    def fine_tuning_loss(self, axes: "Axes") -> None:
        self._losses(axes, "fine-tuning", [curve for curve in self._loss_curves if curve["labels"]])

    def _losses(self, axes: "Axes", stage: str, curves: list[Entry]) -> None:
        for curve in curves:
            steps, losses = zip(*curve["losses"], strict=True)
            axes.plot([100 * step / steps[-1] for step in steps], losses, **self._style(curve))
        axes.set(xlabel=f"Progress of {stage}, %", ylabel="Loss")


def _svg(draw: Callable[["Axes"], None]) -> str:
    """Return the chart that `draw` makes as an `<svg>` element, or nothing if it has no lines."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    output = io.StringIO()
    # Text stays text, so the browser's own fonts draw it, and a name with $ is not mathematics.
    with rc_context({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": draw.__name__}):
        figure = Figure(figsize=_CHART_INCHES, layout="constrained")
        axes = figure.subplots()
        draw(axes)
        if not axes.lines:
            return ""
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right upper", frameon=False, fontsize="small")
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    document = output.getvalue()
    return document[document.index("<svg") :]


def write_report(results: dict[str, Any], folder: Path) -> None:
    """Write `report.html`, and its first chart by itself as `learning_curve.svg`."""
    from jinja2 import Environment

    charts = _Charts(results)
    learning_curves = _svg(charts.score_against_labels)
    pictures = {
        "Learning curves: the test score by number of labels": learning_curves,
        "The test score by training time": _svg(charts.score_against_time),
        "Pre-training loss": _svg(charts.pretraining_loss),
        "Fine-tuning loss": _svg(charts.fine_tuning_loss),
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
    write_whole(folder / "learning_curve.svg", learning_curves)

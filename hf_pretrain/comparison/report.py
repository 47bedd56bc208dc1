"""`report.html`: one file, with no script and nothing to fetch."""

import io
from collections import defaultdict
from importlib.resources import files
from pathlib import Path
from typing import Any

from .._files import write_whole
from .table import notes, table_rows

_STYLES = {"scratch": ":", "baseline": "--", "self-trained": "-.", "vectors only": (0, (1, 4))}
_SUFFIXES = {"scratch": " from scratch", "self-trained": ", self-trained", "vectors only": ", vectors only"}
_MOST_CLASSES = 12


class _Charts:
    """A method keeps its colour in every chart, and a dotted line or a hollow mark is the same from scratch."""

    def __init__(self, results: dict[str, Any]) -> None:
        self._results, self._entries = results, [entry for entry in results["entries"] if "score" in entry]
        names = sorted({entry["method"] for entry in results["entries"] if entry["variant"] != "baseline"})
        self._colours = {name: f"C{index % 10}" for index, name in enumerate(names)}

    def _style(self, entry: dict[str, Any]) -> dict[str, Any]:
        colour, is_scratch = self._colours.get(entry["method"], "black"), entry["variant"] == "scratch"
        return {
            "color": colour,
            "linestyle": _STYLES.get(entry["variant"], "-"),
            "markerfacecolor": "white" if is_scratch else colour,
            "label": entry["method"] + _SUFFIXES.get(entry["variant"], ""),
        }

    def score_against_labels(self, axes: Any) -> None:
        curves, counts = defaultdict(list), sorted({entry["labels"] for entry in self._entries})
        for entry in self._entries:
            curves[entry["method"], entry["variant"]].append(entry)
        for points in sorted(curves.values(), key=lambda points: -points[-1]["score"]):
            axes.plot(
                *zip(*((one["labels"], 100 * one["score"]) for one in points), strict=True),
                marker="o",
                **self._style(points[0]),
            )
        axes.set(xscale="log", xlabel="Labelled examples", ylabel=f"Test {self._results['measure']}, %")
        axes.set_xticks(counts, [f"{count:,}" for count in counts])
        axes.set_xticks([], minor=True)

    def score_against_time(self, axes: Any) -> None:
        most = max(entry["labels"] for entry in self._entries)
        for entry in (entry for entry in self._entries if entry["labels"] == most):
            bounds = [100 * bound for bound in entry["interval"]]
            style = self._style(entry) | {"linestyle": "none"}
            axes.vlines(entry["training_seconds"], *bounds, color=style["color"], alpha=0.4)
            axes.plot(entry["training_seconds"], 100 * entry["score"], marker="o", **style)
        axes.set(xlabel=f"Training seconds with {most:,} labels", ylabel=f"Test {self._results['measure']}, %")

    def losses(self, axes: Any, on_raw_text: bool) -> None:
        for curve in self._results["loss_curves"]:
            if (curve["labels"] == 0) == on_raw_text:
                steps, losses = zip(*curve["losses"], strict=True)
                axes.plot([100 * step / steps[-1] for step in steps], losses, **self._style(curve))
        axes.set(xlabel=f"Progress of {'pre-training' if on_raw_text else 'fine-tuning'}, %", ylabel="Loss")

    def svg(self, chart: str, *arguments: Any) -> str:
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        # Text stays text, so the browser's own fonts draw it, and a name with $ is not mathematics.
        with rc_context({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": chart}):
            figure, output = Figure(figsize=(8, 4), layout="constrained"), io.StringIO()
            getattr(self, chart)(axes := figure.subplots(), *arguments)
            if not axes.lines:
                return ""
            axes.grid(alpha=0.25)
            axes.spines[["top", "right"]].set_visible(False)
            figure.legend(loc="outside right upper", frameon=False, fontsize="small")
            figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
        return output.getvalue()[output.getvalue().index("<svg") :]


def write_report(results: dict[str, Any], folder: Path) -> None:
    """Also writes the first chart by itself, as `learning_curve.svg`."""
    from jinja2 import Environment

    charts, winner = _Charts(results), results["winners"][-1]
    pictures = {
        "Learning curves: the test score by number of labels": charts.svg("score_against_labels"),
        "The test score by training time": charts.svg("score_against_time"),
        "Pre-training loss": charts.svg("losses", True),
        "Fine-tuning loss": charts.svg("losses", False),
    }
    counts = {(one["expected"], one["predicted"]): one["count"] for one in winner["confusions"]}
    classes = sorted({name for pair in counts for name in pair})
    template = Environment(autoescape=True).from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    page = template.render(
        results=results,
        winner=winner,
        rows=table_rows(results),
        notes=notes(results),
        pictures=pictures,
        counts=counts,
        classes=classes if len(classes) <= _MOST_CLASSES else [],
    )
    for name, content in (
        ("report.html", page),
        ("learning_curve.svg", pictures["Learning curves: the test score by number of labels"]),
    ):
        write_whole(folder / name, content)

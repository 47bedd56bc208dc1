"""The charts of a comparison. A method keeps its colour in all of them, and a variant its line and its mark."""

import io
import math
from collections import defaultdict
from collections.abc import Callable
from statistics import median
from typing import TYPE_CHECKING, Any, NamedTuple

from .jobs import Variant
from .table import Entry, name_of, variant_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class _Look(NamedTuple):
    line: str
    mark: str
    is_filled: bool


_USUAL_LOOK = _Look("-", "o", True)
_LOOKS = {
    Variant.VECTORS_ONLY: _Look("--", "^", False),
    Variant.SCRATCH: _Look(":", "x", True),
    Variant.SELF_TRAINED: _Look("-.", "D", True),
    Variant.BASELINE: _Look("--", "s", True),
}
_COLOURS = 10  # matplotlib's cycle has so many.
# Sizes are in inches.
_WIDTH = 9
_LEAST_HEIGHT = 4
_MARGIN_HEIGHT = 0.8
_LINE_HEIGHT = 0.2
_PANEL_HEIGHT = 2.3
_PANELS_IN_A_ROW = 4
_RANGE_FOR_LOG_SCALE = 20  # The ratio of a panel's largest loss to its median one.


def _add_grid(axes: "Axes") -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def _one_panel(figure: "Figure", n_lines: int) -> "Axes":
    """Return axes that are high enough for so many lines of a legend or of names."""
    figure.set_size_inches(_WIDTH, max(_LEAST_HEIGHT, _MARGIN_HEIGHT + _LINE_HEIGHT * n_lines))
    axes = figure.subplots()
    _add_grid(axes)
    return axes


def _add_legend(figure: "Figure") -> None:
    figure.legend(loc="outside right upper", frameon=False, fontsize="small", handlelength=3)


class Charts:
    """Each method of this class draws one chart of the results on a figure."""

    def __init__(self, results: dict[str, Any]) -> None:
        self._loss_curves = results["loss_curves"]
        self._entries = [entry for entry in results["entries"] if "score" in entry]
        self._most_labels = max(entry["labels"] for entry in self._entries)
        with_most_labels = [entry for entry in self._entries if entry["labels"] == self._most_labels]
        self._best_first = sorted(with_most_labels, key=lambda entry: -entry["score"])
        self._score_label = f"Test {results['measure']}, %"
        methods = sorted({entry["method"] for entry in results["entries"] if entry["variant"] != Variant.BASELINE})
        self._colours = {method: f"C{index % _COLOURS}" for index, method in enumerate(methods)}

    def _style(self, entry: Entry) -> dict[str, Any]:
        look = _LOOKS.get(entry["variant"], _USUAL_LOOK)
        colour = self._colours.get(entry["method"], "black")
        return {
            "color": colour,
            "linestyle": look.line,
            "marker": look.mark,
            "markerfacecolor": colour if look.is_filled else "white",
            "label": name_of(entry),
        }

    def score_against_labels(self, figure: "Figure") -> None:
        curves = defaultdict(list)
        for entry in self._entries:
            curves[entry["method"], entry["variant"]].append(entry)
        axes = _one_panel(figure, len(curves))
        for points in sorted(curves.values(), key=lambda points: -points[-1]["score"]):
            label_counts = [point["labels"] for point in points]
            percentages = [100 * point["score"] for point in points]
            axes.plot(label_counts, percentages, **self._style(points[0]))
        axes.set(xscale="log", xlabel="Labelled examples", ylabel=self._score_label)
        ticks = sorted({entry["labels"] for entry in self._entries})
        axes.set_xticks(ticks, [f"{count:,}" for count in ticks])
        axes.set_xticks([], minor=True)
        _add_legend(figure)

    def score_of_each_model(self, figure: "Figure") -> None:
        axes = _one_panel(figure, len(self._best_first))
        for row, entry in enumerate(self._best_first):
            low, high = entry["interval"]
            style = self._style(entry)
            axes.hlines(row, 100 * low, 100 * high, color=style["color"], alpha=0.4)
            axes.plot(100 * entry["score"], row, **style)
        axes.set_yticks(range(len(self._best_first)), map(name_of, self._best_first))
        axes.invert_yaxis()
        axes.set(xlabel=f"{self._score_label}, with {self._most_labels:,} labels")

    def score_against_time(self, figure: "Figure") -> None:
        axes = _one_panel(figure, len(self._best_first))
        for entry in self._best_first:
            low, high = entry["interval"]
            style = self._style(entry)
            style["linestyle"] = "none"
            axes.vlines(entry["training_seconds"], 100 * low, 100 * high, color=style["color"], alpha=0.4)
            axes.plot(entry["training_seconds"], 100 * entry["score"], **style)
        axes.set(xlabel=f"Training seconds with {self._most_labels:,} labels", ylabel=self._score_label)
        _add_legend(figure)

    def pretraining_loss(self, figure: "Figure") -> None:
        self._losses(figure, "pre-training", [curve for curve in self._loss_curves if not curve["labels"]])

    def fine_tuning_loss(self, figure: "Figure") -> None:
        from matplotlib.lines import Line2D

        curves = [curve for curve in self._loss_curves if curve["labels"]]
        self._losses(figure, "fine-tuning", curves)
        lines = {variant_name(curve): self._style(curve)["linestyle"] for curve in curves}
        samples = [Line2D([], [], color="black", linestyle=line, label=name) for name, line in lines.items()]
        if samples:
            figure.legend(handles=samples, loc="outside upper center", ncols=len(samples), frameon=False)

    def _losses(self, figure: "Figure", stage: str, curves: list[Entry]) -> None:
        """Draw a panel for each method, so that one's large loss does not flatten the others'."""
        by_method = defaultdict(list)
        for curve in curves:
            by_method[curve["method"]].append(curve)
        n_rows = math.ceil(len(by_method) / _PANELS_IN_A_ROW)
        figure.set_size_inches(_WIDTH, _MARGIN_HEIGHT + _PANEL_HEIGHT * n_rows)
        figure.supxlabel(f"Progress of {stage}, %", fontsize="medium")
        figure.supylabel("Loss", fontsize="medium")
        for number, (method, of_method) in enumerate(by_method.items(), 1):
            axes = figure.add_subplot(n_rows, min(len(by_method), _PANELS_IN_A_ROW), number)
            axes.set_title(method, fontsize="medium")
            self._loss_panel(axes, of_method)

    def _loss_panel(self, axes: "Axes", curves: list[Entry]) -> None:
        _add_grid(axes)
        for curve in curves:
            steps, losses = zip(*curve["losses"], strict=True)
            style = self._style(curve)
            if len(steps) > 1:
                style["marker"] = ""
            axes.plot([100 * step / steps[-1] for step in steps], losses, **style)
        all_losses = [loss for curve in curves for _, loss in curve["losses"]]
        if min(all_losses) > 0 and max(all_losses) > _RANGE_FOR_LOG_SCALE * median(all_losses):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter("{x:g}")  # The usual labels are mathematics, which is switched off.
            axes.yaxis.set_minor_formatter("")


def as_svg(draw: Callable[["Figure"], None]) -> str:
    """Return the chart that `draw` makes as an `<svg>` element, or nothing if it has no panel."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    output = io.StringIO()
    # Text stays text, so the browser's own fonts draw it, and a name with $ is not mathematics.
    with rc_context({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": draw.__name__}):
        figure = Figure(layout="constrained")
        draw(figure)
        if not figure.axes:
            return ""
        figure.savefig(output, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    document = output.getvalue()
    return document[document.index("<svg") :]

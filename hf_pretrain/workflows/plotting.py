"""`plot`: a model's training curves, or a map of words."""

import json
import os
import warnings
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .._arguments import checked
from .._files import replacing
from .._text import visible
from ..data.earlier_results import remember_result
from ..data.writing import check_result_file
from ..errors import InputError
from ..evaluation.word_vectors import WordVectors
from ..hub.cards import TRAINING_LOG
from ..hub.loading import ALL_MODEL_FILES, ModelName, load_config, model_file, model_files
from .fonts import font_families
from .queries import as_words

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox

_PICTURE_SUFFIXES = (".png", ".pdf", ".svg")
_DOTS_PER_INCH = 150

_CURVES_MARGIN_INCHES = 1
_STAGE_WIDTH_INCHES = 4
_CURVES_HEIGHT_INCHES = 6
_LEARNING_RATE_HEADROOM = 1.1

_MAP_INCHES = (9, 7)
_MAP_MARGIN = 0.12
_DOT_AREA = 14
_N_COLOURS = 10  # This is the length of matplotlib's cycle.
_MIN_WORDS_FOR_TSNE = 4
_ASKED_FONT_SIZE = 14
_NEIGHBOUR_FONT_SIZE = 9
# A label may stand at these offsets from its dot, in points, of which the nearest come first.
_LABEL_HEIGHTS = (0, 9, -9, 18, -18, 27, -27)
_LABEL_GAPS = (4, -4)

_LogRow = dict[str, Any]


@checked
def plot(
    model: ModelName,
    out: str | os.PathLike[str],
    *,
    words: str | Iterable[str] | None = None,
    count: int = 6,
    overwrite: bool = False,
) -> Path:
    """Draw each training stage's losses and learning rate; or, given `words`, a map of them. Returns `out`.

    Args:
        model: A folder or a Hub id.
        out: A .png, .pdf or .svg file.
        words: Each is drawn with its nearest neighbours, laid out by t-SNE.
        count: The neighbours of each word.
        overwrite: Replace `out` even if it is not an earlier result of this command.

    Examples:
        ```python
        hf_pretrain.plot("vectors", "map.png", words=["awful", "great"])
        ```
    """
    import matplotlib
    from matplotlib.figure import Figure

    path = Path(out)
    check_result_file(path, model_files(model, ALL_MODEL_FILES), overwrite, "plot", _PICTURE_SUFFIXES)
    # In SVG, text stays text, so the viewer's own fonts draw it. A word with $ is not mathematics.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `font_families` has checked all but SVG.
        figure = Figure(layout="constrained")
        if words is None:
            _draw_curves(figure, model)
        else:
            is_svg = path.suffix.lower() == ".svg"
            _draw_map(figure, WordVectors.from_pretrained(model), as_words(words), count, is_svg)
        with replacing(path) as partial:
            figure.savefig(partial, dpi=_DOTS_PER_INCH)
    remember_result(path, "plot")
    return path


def _draw_curves(figure: "Figure", model: ModelName) -> None:
    """Draw a column for each training stage, with its losses above its learning rate."""
    load_config(model)  # This explains a name that is not a model's.
    stages = _logged_stages(model)
    if not stages:
        raise InputError(f"{model} has no {TRAINING_LOG} with losses to plot. For a map of words, give --words.")
    figure.set_size_inches(_CURVES_MARGIN_INCHES + _STAGE_WIDTH_INCHES * len(stages), _CURVES_HEIGHT_INCHES)
    loss_row, rate_row = figure.subplots(nrows=2, ncols=len(stages), sharex="col", squeeze=False)
    for name, loss_axes, rate_axes in zip(stages, loss_row, rate_row, strict=True):
        _draw_stage(name, stages[name], loss_axes, rate_axes)


def _logged_stages(model: ModelName) -> dict[str, list[_LogRow]]:
    """Return the rows of each stage that logged a loss. A log that is missing or damaged has no stages."""
    path = model_file(model, TRAINING_LOG)
    if path is None:
        return {}
    try:
        log = json.loads(path.read_text("utf-8"))
    except ValueError:
        return {}
    stages = {}
    for name, rows in log.items():
        if isinstance(rows, list) and any("loss" in row for row in rows):
            stages[name] = rows
    return stages


def _draw_stage(name: str, rows: list[_LogRow], loss_axes: "Axes", rate_axes: "Axes") -> None:
    logged_keys = dict.fromkeys(key for row in rows for key in row)
    for key in logged_keys:
        # `train_loss` is not a curve, but the mean over the whole stage.
        if key.endswith("loss") and key != "train_loss":
            _draw_curve(loss_axes, rows, key)
        elif key == "learning_rate":
            _draw_curve(rate_axes, rows, key)
    loss_axes.set(title=visible(name).capitalize(), ylabel="Loss")
    _, highest_rate = rate_axes.get_ylim()
    rate_axes.set(xlabel="Step", ylabel="Learning rate", ylim=(0, _LEARNING_RATE_HEADROOM * highest_rate))
    if len(loss_axes.lines) > 1:
        loss_axes.legend()


def _draw_curve(axes: "Axes", rows: list[_LogRow], key: str) -> None:
    steps = [row["step"] for row in rows if key in row]
    values = [row[key] for row in rows if key in row]
    axes.plot(steps, values, ".-", label=key.replace("_", " "))


def _draw_map(figure: "Figure", vectors: WordVectors, words: list[str], count: int, is_svg: bool) -> None:
    """Draw each word with `count` of its neighbours, in a colour of their own."""
    if not words or count < 0:
        raise InputError("--words needs at least one word, and --count cannot be negative.")
    asked_tokens = {"".join(tokens): tokens for tokens in map(vectors.tokens, words)}
    groups = _word_groups(vectors, asked_tokens, count)
    unit_vectors = [vectors.unit_vector(asked_tokens.get(word, [word])) for word in groups]
    points = _layout(torch.stack(unit_vectors).numpy(), count)
    labels = [visible(word) for word in groups]
    families = ["sans-serif"]
    if not is_svg:
        families = font_families("".join(labels))

    axes = figure.subplots()
    figure.set_size_inches(*_MAP_INCHES)
    colours = [f"C{group % _N_COLOURS}" for group in groups.values()]
    axes.scatter(points[:, 0], points[:, 1], s=_DOT_AREA, c=colours)
    axes.margins(_MAP_MARGIN)
    axes.set(xticks=[], yticks=[])
    figure.draw_without_rendering()  # The labels can be measured only once the axes have their size.
    _draw_labels(axes, labels, points, len(asked_tokens), families)


def _word_groups(vectors: WordVectors, asked_tokens: dict[str, list[str]], count: int) -> dict[str, int]:
    """Return the asked words and then their neighbours, each with the index of the first asked word it belongs to."""
    groups = {word: group for group, word in enumerate(asked_tokens)}
    for group, tokens in enumerate(asked_tokens.values()):
        nearest = vectors.nearest(vectors.unit_vector(tokens), count + len(tokens))
        neighbours = [word for word, _ in nearest if word not in tokens]
        for word in neighbours[:count]:
            groups.setdefault(word, group)
    return groups


def _layout(unit_vectors: np.ndarray, count: int) -> np.ndarray:
    """Return a point (words, 2) for each vector, by t-SNE. Too few vectors for that get corners of a square."""
    from sklearn.manifold import TSNE  # scikit-learn is slow to import.

    n_words, size = unit_vectors.shape
    if n_words < _MIN_WORDS_FOR_TSNE or size == 1:
        return np.eye(n_words, 2)
    perplexity = min(2 * count + 1, n_words - 1)
    tsne = TSNE(perplexity=perplexity, method="exact", learning_rate=10, random_state=0)
    return tsne.fit_transform(unit_vectors)


def _draw_labels(axes: "Axes", labels: list[str], points: np.ndarray, n_asked: int, families: list[str]) -> None:
    """Put each label in the nearest place beside its point that no other label has. The asked words come first."""
    taken: list[Bbox] = []
    for index, (label, (x, y)) in enumerate(zip(labels, points, strict=True)):
        size = _ASKED_FONT_SIZE if index < n_asked else _NEIGHBOUR_FONT_SIZE
        text = axes.annotate(
            label, (x, y), (0, 0), textcoords="offset points", va="center", family=families, size=size, in_layout=False
        )
        for height, gap in product(_LABEL_HEIGHTS, _LABEL_GAPS):
            alignment = "left" if gap > 0 else "right"
            text.set(position=(gap, height), horizontalalignment=alignment)
            if not text.get_window_extent().count_overlaps(taken):
                break
        taken.append(text.get_window_extent())

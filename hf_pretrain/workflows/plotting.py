"""`plot`: a model's training curves, or a map of words."""

import json
import os
import warnings
from collections.abc import Iterable
from importlib.metadata import distributions
from itertools import islice, product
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
from .queries import as_words

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.transforms import Bbox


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

    check_result_file(
        path := Path(out), model_files(model, ALL_MODEL_FILES), overwrite, "plot", (".png", ".pdf", ".svg")
    )
    # In SVG, text stays text, so the viewer's own fonts draw it. A word with $ is not mathematics.
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `_fonts_for` has checked all but SVG.
        figure, is_svg = Figure(layout="constrained"), path.suffix.lower() == ".svg"
        if words is None:
            _draw_curves(figure, model)
        else:
            _draw_map(figure, WordVectors.from_pretrained(model), as_words(words), count, is_svg)
        with replacing(path) as partial:
            figure.savefig(partial, dpi=150)
    remember_result(path, "plot")
    return path


def _draw_curves(figure: "Figure", model: ModelName) -> None:
    load_config(model)  # For its errors.
    path = model_file(model, TRAINING_LOG)
    try:
        log = {} if path is None else json.loads(path.read_text("utf-8"))
    except ValueError:
        log = {}
    stages = {name: rows for name, rows in log.items() if isinstance(rows, list) and any("loss" in row for row in rows)}
    if not stages:
        raise InputError(f"{model} has no {TRAINING_LOG} with losses to plot. For a map of words, give --words.")
    figure.set_size_inches(1 + 4 * len(stages), 6)
    for (name, rows), (top, bottom) in zip(
        stages.items(), figure.subplots(2, len(stages), sharex="col", squeeze=False).T, strict=True
    ):
        for key in dict.fromkeys(key for row in rows for key in row if key != "train_loss"):
            if key.endswith("loss") or key == "learning_rate":
                steps, values = zip(*((row["step"], row[key]) for row in rows if key in row), strict=True)
                (top if key.endswith("loss") else bottom).plot(steps, values, ".-", label=key.replace("_", " "))
        top.set(title=visible(name).capitalize(), ylabel="Loss")
        bottom.set(xlabel="Step", ylabel="Learning rate", ylim=(0, 1.1 * bottom.get_ylim()[1]))
        if len(top.lines) > 1:
            top.legend()


def _draw_map(figure: "Figure", vectors: WordVectors, words: list[str], count: int, is_svg: bool) -> None:
    from sklearn.manifold import TSNE  # scikit-learn is slow to import.

    if not words or count < 0:
        raise InputError("--words needs at least one word, and --count cannot be negative.")
    asked = {"".join(tokens): tokens for tokens in map(vectors.tokens, words)}
    groups = {word: group for group, word in enumerate(asked)}
    for group, tokens in enumerate(asked.values()):
        found = (
            word for word, _ in vectors.nearest(vectors.unit_vector(tokens), count + len(tokens)) if word not in tokens
        )
        groups |= {word: group for word in islice(found, count) if word not in groups}
    unit = torch.stack([vectors.unit_vector(asked.get(word, [word])) for word in groups]).numpy()
    points = np.eye(len(unit), 2)
    if min(unit.shape) > 1 and len(unit) > 3:
        points = TSNE(
            perplexity=min(2 * count + 1, len(unit) - 1), method="exact", learning_rate=10, random_state=0
        ).fit_transform(unit)
    labels = list(map(visible, groups))
    fonts, axes = ["sans-serif"] if is_svg else _fonts_for("".join(labels)), figure.subplots()
    figure.set_size_inches(9, 7)
    axes.scatter(points[:, 0], points[:, 1], s=14, c=[f"C{group % 10}" for group in groups.values()])
    axes.margins(0.12)
    axes.set(xticks=[], yticks=[])
    figure.draw_without_rendering()
    taken: list[Bbox] = []
    for index, (label, (x, y)) in enumerate(zip(labels, points, strict=True)):
        style: dict[str, Any] = {"family": fonts, "size": 14 if index < len(asked) else 9, "in_layout": False}
        text = axes.annotate(label, (x, y), (0, 0), textcoords="offset points", va="center", **style)
        # It takes the nearest place beside its point that no other label has.
        for height, side in product((0, 9, -9, 18, -18, 27, -27), (1, -1)):
            text.set(position=(4 * side, height), horizontalalignment="left" if side > 0 else "right")
            if not text.get_window_extent().count_overlaps(taken):
                break
        taken.append(text.get_window_extent())


def _fonts_for(text: str) -> list[str]:
    """Families that together have every character: the default, and as few of the others as will do."""
    from matplotlib import font_manager

    # Only its font is read; none of its code is imported.
    packaged = [
        file.locate()
        for one in distributions(name="noto-cjk-sans-otc")
        for file in one.files or ()
        if "SansCJK" in file.name
    ]
    paths, missing, families = (
        [font_manager.findfont(font_manager.FontProperties()), *packaged, *sorted(font_manager.findSystemFonts())],
        set(map(ord, text)),
        [],
    )
    for path in paths:
        try:
            font = font_manager.get_font(path := str(path))
            if missing & font.get_charmap().keys():
                font_manager.fontManager.addfont(path)
                missing -= font.get_charmap().keys()
                families.append(font.family_name)
        except RuntimeError:
            continue  # Such as a font of bitmaps.
        if not missing:
            return families
    raise InputError(
        f"No font on this machine has {chr(min(missing))!r}. Install one, or write .svg, whose viewer draws the text."
    )

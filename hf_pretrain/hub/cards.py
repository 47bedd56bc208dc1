"""Model cards. Whatever came from the user is escaped, so it stays text in both YAML and Markdown."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from huggingface_hub import EvalResult, ModelCardData
from transformers import PreTrainedModel

from .._text import number, visible
from ..base.configuration_base import EncoderConfig

TRAINING_LOG = "training_log.json"
_MODEL_ID_LINE = re.compile(r"(?m)^model_id = .*$")
_DEFAULT_MARK = "## Data\n\nNot recorded."


class CardKind(NamedTuple):
    """How a card presents one kind of model."""

    pipeline: str
    summary: str
    call: str = '"Your text goes here."'
    tag: str | None = None  # For the Hub, if it does not know `pipeline`.
    usage: str = (
        "from transformers import pipeline\n\n$model_id\nrun = pipeline(${task}model=model_id$trust)\nprint(run($call))"
    )


ENCODER_CARD = CardKind("feature-extraction", "A pre-trained model, to take vectors from or to fine-tune.")
GENERATOR_CARD = CardKind(
    "text-generation",
    "A language model, to generate with or to fine-tune.",
    '"Your text goes here.", max_new_tokens=20',
)


@dataclass
class CardFacts:
    """What only the run that made a model knows."""

    base_model: str | None = None
    data: list[tuple[str, str, str]] = field(default_factory=list)  # use, source, amount
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by the data that they were measured on
    settings: dict[str, Any] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)  # config fields that were set, and that no stage read


def _text(value: object) -> str:
    # An underscore inside a word is not markup. A colon before slashes would start a link.
    return re.sub(
        r"[\\`*\[\]<>|&#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", visible(str(value)).replace("\n", r"\n")
    )


def _model_id_line(model_id: str) -> str:
    return "model_id = " + json.dumps(model_id, ensure_ascii=False).replace("`", r"\x60")


def render_card(
    model: PreTrainedModel,
    model_id: str,
    facts: CardFacts,
    kind: CardKind,
    method: tuple[str, str] | None,
    fields: Iterable[str],
) -> str:
    """`method` is the name and paper of the method. `fields` are of the config."""
    from jinja2 import Environment

    config, title, carries_code = model.config, Path(model_id).name, isinstance(model.config, EncoderConfig)
    results = [
        EvalResult(
            kind.pipeline,
            re.sub(r"[^\w.-]+", "-", data, flags=re.ASCII).strip("-.") or "data",
            data,
            name,
            round(value, 4),
        )
        for data, scores in facts.scores.items()
        for name, value in scores.items()
        if name != "examples"
    ]
    metadata = ModelCardData(
        library_name="transformers",
        pipeline_tag=kind.tag or kind.pipeline,
        tags=["hf-pretrain", *(method or ())[:1]],
        base_model=facts.base_model if re.fullmatch(r"[\w.-]+/[\w.-]+", facts.base_model or "") else None,
        model_name=title if results else None,
        eval_results=results or None,
    )
    usage = Template(kind.usage).substitute(
        model_id=_model_id_line(model_id),
        # A pipeline that transformers lacks is named in the config.
        task="" if getattr(model, "pipeline_class", None) else f'"{kind.pipeline}", ',
        trust=", trust_remote_code=True" if carries_code else "",
        call=kind.call,
    )
    settings = {name: getattr(config, name) for name in fields if name not in facts.unread}
    environment = Environment(keep_trailing_newline=True)
    environment.filters |= {"text": _text, "number": number}
    return environment.from_string(files(__package__).joinpath("card_template.md").read_text("utf-8")).render(
        metadata=metadata.to_yaml(),
        title=title,
        summary=kind.summary,
        method=method,
        carries_code=carries_code,
        usage=usage,
        labels=list(config.id2label.values()) if kind.pipeline.endswith("classification") else [],
        facts=facts,
        settings={name: value for name, value in settings.items() if value is not None} | facts.settings,
    )


def recorded_facts(folder: Path) -> CardFacts:
    """Of a model that a command saved."""
    return CardFacts(**json.loads((folder / TRAINING_LOG).read_text())["card"])


def with_model_id(card: str, model_id: str) -> str:
    """The card with its usage pointing at `model_id`."""
    return _MODEL_ID_LINE.sub(lambda _: _model_id_line(model_id), card, count=1)


def is_default_card(path: Path) -> bool:
    """Whether a plain `save_pretrained` or `push_to_hub` may write its card here. One that says more is left alone."""
    present = path.read_text("utf-8", "replace") if path.exists() else _DEFAULT_MARK
    return _DEFAULT_MARK in present or "# Model Card for Model ID" in present

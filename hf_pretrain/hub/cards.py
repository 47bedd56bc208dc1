"""Model cards. Whatever came from the user is escaped, so it stays text in both YAML and Markdown."""

import json
import re
from dataclasses import dataclass, field, fields
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

from huggingface_hub import EvalResult, ModelCardData
from transformers import PreTrainedModel

from .._text import number, visible
from ..base.configuration_base import EncoderConfig

TRAINING_LOG = "training_log.json"
NOT_HELD_OUT = "(not held out)"  # Ends the name of data whose scores must stay out of the `model-index`.
# For the code that a checkpoint carries.
REQUIREMENTS = ("transformers>=5.25.1", "torch>=2.7.1")
_MODEL_ID_LINE = re.compile(r"(?m)^model_id = .*$")
_STRIDE = 16  # The tokens by which a pipeline's windows overlap.
_DEFAULT_MARK = "## Data\n\nNot recorded."


class CardKind(NamedTuple):
    """How a card presents one kind of model."""

    pipeline: str
    summary: str
    call: str = '"Your text goes here.", truncation=True'
    tag: str | None = None  # For the Hub, if it does not know `pipeline`.
    usage: str = (
        "from transformers import pipeline\n\n$model_id\nrun = pipeline(${task}model=model_id$trust)\nprint(run($call))"
    )
    has_labels: bool = True


ENCODER_CARD = CardKind("feature-extraction", "A pre-trained model, to take vectors from or to fine-tune.")
GENERATOR_CARD = CardKind(
    "text-generation",
    "A language model, to generate with or to fine-tune.",
    '"Your text goes here.", max_new_tokens=20',
)


class CardMethod(NamedTuple):
    name: str
    title: str
    paper: str


@dataclass
class CardFacts:
    """What only the run that made a model knows."""

    base_model: str | None = None
    data: list[tuple[str, str, str]] = field(default_factory=list)  # use, source, amount
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by the data that they were measured on
    settings: dict[str, Any] = field(default_factory=dict)
    hub_model: str | None = None  # The nearest ancestor on the Hub.
    earlier_data: list[tuple[str, str, str]] = field(default_factory=list)  # The starting model's.
    language: str | None = None


def _text(value: object) -> str:
    # An underscore inside a word is not markup. A colon before slashes would start a link.
    return re.sub(
        r"[\\`*\[\]<>|&#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", visible(str(value)).replace("\n", r"\n")
    )


def _model_id_line(model_id: str) -> str:
    return "model_id = " + json.dumps(model_id, ensure_ascii=False).replace("`", r"\x60")


def _without_folders(value: object) -> object:
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _title(model: PreTrainedModel, facts: CardFacts, kind: CardKind, method: CardMethod | None) -> str:
    family = method.title if method else (facts.hub_model or model.config.model_type).rpartition("/")[2]
    source = facts.data[-1][1] if kind in (ENCODER_CARD, GENERATOR_CARD) and facts.data else None
    purpose = kind.pipeline.replace("-", " ") if kind.has_labels else "regression"
    return f"{family} for {purpose}" + (f", from {source}" if source else "")


def _metadata(title: str, facts: CardFacts, kind: CardKind, method: CardMethod | None) -> ModelCardData:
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
        if name != "examples" and not data.endswith(NOT_HELD_OUT)
    ]
    return ModelCardData(
        language=facts.language,
        library_name="transformers",
        pipeline_tag=kind.tag or kind.pipeline,
        tags=["hf-pretrain", *(method or ())[:1]],
        base_model=facts.hub_model,
        model_name=title if results else None,
        eval_results=results or None,
    )


def _stride(model: PreTrainedModel, kind: CardKind) -> str:
    """Return the argument without which a tagger's pipeline would leave out the end of a long text."""
    positions = getattr(model.config, "max_position_embeddings", None)
    return f", stride={min(positions // 4, _STRIDE)}" if positions and kind.pipeline == "token-classification" else ""


def render_card(
    model: PreTrainedModel,
    model_id: str,
    facts: CardFacts,
    kind: CardKind,
    method: CardMethod | None,
    arguments: dict[str, float],
) -> str:
    """`arguments` are the `TrainingArguments` to suggest for fine-tuning, if any."""
    from jinja2 import Environment

    config, carries_code = model.config, isinstance(model.config, EncoderConfig)
    title, model_id_line = _title(model, facts, kind, method), _model_id_line(str(_without_folders(model_id)))
    usage = Template(kind.usage).substitute(
        model_id=model_id_line,
        # A pipeline that transformers lacks is named in the config.
        task="" if getattr(model, "pipeline_class", None) else f'"{kind.pipeline}", ',
        trust=", trust_remote_code=True" if carries_code else "",
        call=kind.call + _stride(model, kind),
    )
    sizes = {name: getattr(config, name, None) for name in ("vocab_size", "hidden_size", "num_hidden_layers")}
    settings = {"parameters": f"{model.num_parameters():,}"} | sizes | facts.settings
    environment = Environment(keep_trailing_newline=True)
    environment.filters |= {"text": _text, "number": number}
    return environment.from_string(files(__package__).joinpath("card_template.md").read_text("utf-8")).render(
        metadata=_metadata(title, facts, kind, method).to_yaml(),
        title=title,
        summary=kind.summary,
        method=method,
        carries_code=carries_code,
        requirements=REQUIREMENTS,
        versions=" and ".join(f"{name} {version(name)}" for name in ("transformers", "torch")),
        usage=usage,
        model_id_line=model_id_line,
        arguments=arguments,
        labels=list(config.id2label.values()) if kind.pipeline.endswith("classification") and kind.has_labels else [],
        facts=facts,
        settings={name: _without_folders(value) for name, value in settings.items() if value is not None},
    )


def recorded_facts(folder: Path) -> CardFacts:
    """Of a model that a command saved."""
    recorded = json.loads((folder / TRAINING_LOG).read_text())["card"]
    return CardFacts(**{one.name: recorded[one.name] for one in fields(CardFacts) if one.name in recorded})


def with_model_id(card: str, model_id: str, revision: str | None = None) -> str:
    """The card with its usage pointing at `model_id`."""
    if revision is not None:
        card = re.sub(r"(?<=[(=])model_id(?=[,)])", lambda _: f"model_id, revision={json.dumps(revision)}", card)
    return _MODEL_ID_LINE.sub(lambda _: _model_id_line(model_id), card)


def is_default_card(path: Path) -> bool:
    """Whether a plain `save_pretrained` or `push_to_hub` may write its card here. One that says more is left alone."""
    present = path.read_text("utf-8", "replace") if path.exists() else _DEFAULT_MARK
    return _DEFAULT_MARK in present or "# Model Card for Model ID" in present

"""Model cards. Whatever came from the user is escaped, so it stays text in both YAML and Markdown."""

import json
import re
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Any, NamedTuple

from huggingface_hub import EvalResult, ModelCardData
from transformers import PreTrainedModel

from .._text import number, visible
from ..base.configuration_base import EncoderConfig

if TYPE_CHECKING:
    import jinja2

TRAINING_LOG = "training_log.json"
NOT_HELD_OUT = "(not held out)"  # Ends the name of data whose scores must stay out of the `model-index`.
# For the code that a checkpoint carries.
REQUIREMENTS = ("transformers>=5.25.1", "torch>=2.7.1")
_MODEL_ID_LINE = re.compile(r"(?m)^model_id = .*$")
_STRIDE = 16  # The tokens by which a pipeline's windows overlap.
_LEAST_STRIDES_PER_WINDOW = 4
_DEFAULT_MARK = "## Data\n\nNot recorded."
_TRANSFORMERS_MARK = "# Model Card for Model ID"
_SHOWN_SIZES = ("vocab_size", "hidden_size", "num_hidden_layers")
_SCORE_DECIMALS = 4
# An underscore inside a word is not markup. A colon before slashes would start a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|&#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)")


class CardKind(NamedTuple):
    """This says how a card presents one kind of model."""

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
    """This is how a card names and cites a method."""

    name: str
    title: str
    paper: str


class DataUse(NamedTuple):
    """This is a row of a card's table of data."""

    purpose: str
    source: str
    amount: str


@dataclass(frozen=True)
class CardFacts:
    """These are the facts that only the run that made a model knows.

    Attributes:
        base_model: The model that the run started from.
        data: What the run learnt from.
        scores: By the data that they were measured on.
        settings: The few that matter. The training log has all.
        hub_model: The nearest ancestor on the Hub.
        earlier_data: What the starting model had learnt from.
        language: An ISO 639 code.
    """

    base_model: str | None = None
    data: list[DataUse] = field(default_factory=list)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    hub_model: str | None = None
    earlier_data: list[DataUse] = field(default_factory=list)
    language: str | None = None


def _text(value: object) -> str:
    """Return `value` as one line of Markdown that shows it literally."""
    line = visible(str(value)).replace("\n", r"\n")
    return _MARKUP.sub(r"\\\g<0>", line)


def _model_id_line(model_id: str) -> str:
    return "model_id = " + json.dumps(model_id, ensure_ascii=False).replace("`", r"\x60")


def _without_folders(value: object) -> object:
    """Return the last part of an absolute path, which would reveal the user's folders, or any other value as it is."""
    if isinstance(value, str) and Path(value).is_absolute():
        return Path(value).name
    return value


def _title(model: PreTrainedModel, facts: CardFacts, kind: CardKind, method: CardMethod | None) -> str:
    if method is not None:
        family = method.title
    else:
        ancestor = facts.hub_model or model.config.model_type
        family = ancestor.rpartition("/")[2]
    if not kind.has_labels:
        return f"{family} for regression"
    title = f"{family} for {kind.pipeline.replace('-', ' ')}"
    if kind in (ENCODER_CARD, GENERATOR_CARD) and facts.data:
        title += f", from {facts.data[-1].source}"
    return title


def _evaluation_results(facts: CardFacts, kind: CardKind) -> list[EvalResult]:
    """Return the held-out scores, for the Hub's `model-index`."""
    results = []
    for data, scores in facts.scores.items():
        if data.endswith(NOT_HELD_OUT):
            continue
        data_id = re.sub(r"[^\w.-]+", "-", data, flags=re.ASCII).strip("-.") or "data"
        for metric, value in scores.items():
            if metric != "examples":
                results.append(EvalResult(kind.pipeline, data_id, data, metric, round(value, _SCORE_DECIMALS)))
    return results


def _metadata(title: str, facts: CardFacts, kind: CardKind, method: CardMethod | None) -> ModelCardData:
    results = _evaluation_results(facts, kind)
    tags = ["hf-pretrain"]
    if method is not None:
        tags.append(method.name)
    return ModelCardData(
        language=facts.language,
        library_name="transformers",
        pipeline_tag=kind.tag or kind.pipeline,
        tags=tags,
        base_model=facts.hub_model,
        model_name=title if results else None,
        eval_results=results or None,
    )


def _stride(model: PreTrainedModel, kind: CardKind) -> str:
    """Return the argument without which a tagger's pipeline would leave out the end of a long text."""
    positions = getattr(model.config, "max_position_embeddings", None)
    if not positions or kind.pipeline != "token-classification":
        return ""
    return f", stride={min(positions // _LEAST_STRIDES_PER_WINDOW, _STRIDE)}"


def _usage(model: PreTrainedModel, kind: CardKind, model_id_line: str) -> str:
    """Return the code that runs the model."""
    # A pipeline that transformers lacks is named in the config.
    has_own_pipeline = bool(getattr(model, "pipeline_class", None))
    carries_code = isinstance(model.config, EncoderConfig)
    return Template(kind.usage).substitute(
        model_id=model_id_line,
        task="" if has_own_pipeline else f'"{kind.pipeline}", ',
        trust=", trust_remote_code=True" if carries_code else "",
        call=kind.call + _stride(model, kind),
    )


def _settings(model: PreTrainedModel, facts: CardFacts) -> dict[str, object]:
    settings: dict[str, object] = {"parameters": f"{model.num_parameters():,}"}
    settings |= {name: getattr(model.config, name, None) for name in _SHOWN_SIZES}
    settings |= facts.settings
    return {name: _without_folders(value) for name, value in settings.items() if value is not None}


def _labels(model: PreTrainedModel, kind: CardKind) -> list[str]:
    if kind.pipeline.endswith("classification") and kind.has_labels:
        return list(model.config.id2label.values())
    return []


@cache  # Every checkpoint gets a card.
def _template() -> "jinja2.Template":
    import jinja2

    environment = jinja2.Environment(keep_trailing_newline=True)
    environment.filters |= {"text": _text, "number": number}
    return environment.from_string(files(__package__).joinpath("card_template.md").read_text("utf-8"))


@cache
def _library_versions() -> str:
    return " and ".join(f"{name} {version(name)}" for name in ("transformers", "torch"))


def render_card(
    model: PreTrainedModel,
    model_id: str,
    facts: CardFacts,
    kind: CardKind,
    method: CardMethod | None,
    arguments: dict[str, float],
) -> str:
    """Return the text of a card. `arguments` are the `TrainingArguments` to suggest for fine-tuning, if any."""
    title = _title(model, facts, kind, method)
    model_id_line = _model_id_line(str(_without_folders(model_id)))
    return _template().render(
        metadata=_metadata(title, facts, kind, method).to_yaml(),
        title=title,
        summary=kind.summary,
        method=method,
        carries_code=isinstance(model.config, EncoderConfig),
        requirements=REQUIREMENTS,
        versions=_library_versions(),
        usage=_usage(model, kind, model_id_line),
        model_id_line=model_id_line,
        arguments=arguments,
        labels=_labels(model, kind),
        facts=facts,
        settings=_settings(model, facts),
    )


def recorded_facts(folder: Path) -> CardFacts:
    """Return the facts in the training log of a model that a command saved."""
    recorded = json.loads((folder / TRAINING_LOG).read_text())["card"]
    facts = {fact.name: recorded[fact.name] for fact in fields(CardFacts) if fact.name in recorded}
    for table in ("data", "earlier_data"):
        facts[table] = [DataUse(*row) for row in facts.get(table, [])]
    return CardFacts(**facts)


def with_model_id(card: str, model_id: str, revision: str | None = None) -> str:
    """Return the card with its usage pointing at `model_id`."""
    if revision is not None:
        card = re.sub(r"(?<=[(=])model_id(?=[,)])", lambda _: f"model_id, revision={json.dumps(revision)}", card)
    return _MODEL_ID_LINE.sub(lambda _: _model_id_line(model_id), card)


def is_default_card(path: Path) -> bool:
    """Return whether a plain `save_pretrained` or `push_to_hub` may write its card here. One that says more stays."""
    if not path.exists():
        return True
    card = path.read_text("utf-8", "replace")
    return _DEFAULT_MARK in card or _TRANSFORMERS_MARK in card

"""Model cards. Whatever came from the user is escaped, so it stays text in both YAML and Markdown."""

import json
import re
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml

from ..models.table import method_of

TRAINING_LOG = "training_log.json"
_KINDS = {
    "ForSequenceClassification": ("text-classification", "A text classifier."),
    "ForTokenClassification": ("token-classification", "A tagger of words."),
    "ForMultipleChoice": ("multiple-choice", "A model that picks one of several choices."),
    "ForDependencyParsing": ("dependency-parsing", "A dependency parser."),
    "ForConditionalGeneration": ("translation", "A translator."),
    "ForMultiTask": ("multi-task", "One encoder with a head for each of several tasks."),
    "ForCausalLM": ("text-generation", "A language model, to generate with or to fine-tune."),
}
_ENCODER = ("feature-extraction", "A pre-trained model, to take vectors from or to fine-tune.")
_MODEL_ID_LINE = re.compile(r"(?m)^model_id = .*$")
_DEFAULT_MARK = "## Data\n\nNot recorded."


@dataclass
class CardFacts:
    """What only the run that made a model knows."""

    base_model: str | None = None
    data: list[tuple[str, str, str]] = field(default_factory=list)  # use, source, amount
    scores: dict[str, dict[str, float]] = field(default_factory=dict)  # by the data that they were measured on
    settings: dict[str, Any] = field(default_factory=dict)


def _text(value: Any) -> str:
    visible = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in str(value))
    # An underscore inside a word is not markup. A colon before slashes would start a link.
    return re.sub(r"[\\`*\[\]<>|&#!~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", visible)


def _model_id_line(model_id: str) -> str:
    return "model_id = " + json.dumps(model_id, ensure_ascii=False).replace("`", r"\x60")


def _usage(model: Any, task: str, model_id: str, trust: str) -> str:
    if task == "multiple-choice":
        return (
            f"from transformers import AutoModelForMultipleChoice, AutoTokenizer\n\n{_model_id_line(model_id)}\n"
            f"tokenizer = AutoTokenizer.from_pretrained(model_id{trust})\n"
            f"model = AutoModelForMultipleChoice.from_pretrained(model_id{trust})\n"
            'batch = tokenizer(["Your question?"] * 2, ["One.", "Another."], padding=True, return_tensors="pt")\n'
            "print(model(**{name: values[None] for name, values in batch.items()}).logits.softmax(-1))"
        )
    arguments = {"text-generation": ", max_new_tokens=20", "token-classification": ', aggregation_strategy="simple"'}
    call = f'"Your text goes here."{arguments.get(task, "")}'
    if getattr(model.config, "symmetric", False):
        call = '{"text": "Your text goes here.", "text_pair": "Another goes here."}'
    # A pipeline that transformers lacks is named in the config.
    named = "" if getattr(model, "pipeline_class", None) else f'"{task}", '
    return (
        f"from transformers import pipeline\n\n{_model_id_line(model_id)}\n"
        f"run = pipeline({named}model=model_id{trust})\nprint(run({call}))"
    )


def render_card(model: Any, model_id: str, facts: CardFacts) -> str:
    from jinja2 import Environment

    config, method = model.config, method_of(model.config)
    task, summary = next((kind for suffix, kind in _KINDS.items() if type(model).__name__.endswith(suffix)), _ENCODER)
    if method is None and task == "translation":
        task, summary = _ENCODER
    if task == "text-generation" and getattr(config, "reads_backward", False):
        task, summary = _ENCODER
    title = Path(model_id).name
    metadata: dict[str, Any] = {
        "library_name": "transformers",
        "pipeline_tag": "token-classification" if task in ("dependency-parsing", "multi-task") else task,
        "tags": ["hf-pretrain", *([method.name] if method else [])],
    }
    if re.fullmatch(r"[\w.-]+/[\w.-]+", facts.base_model or ""):
        metadata["base_model"] = facts.base_model
    results = [
        {
            "task": {"type": task},
            "dataset": {"name": data, "type": re.sub(r"[^\w.-]+", "-", data, flags=re.ASCII).strip("-.") or "data"},
            "metrics": [
                {"type": name, "value": round(value, 4)} for name, value in scores.items() if name != "examples"
            ],
        }
        for data, scores in facts.scores.items()
    ]
    if results:
        metadata["model-index"] = [{"name": title, "results": results}]
    own_fields = {
        name
        for cls in type(config).__mro__
        if method and "hf_pretrain" in cls.__module__
        for name in cls.__annotations__
    }
    # Leave out the settings of heads that this model does not have.
    other_heads = {"text-classification": ("tagger",), "token-classification": ("classifier",)}.get(
        task, ("tagger", "classifier")
    )
    settings = {
        name: getattr(config, name)
        for name in sorted(own_fields)
        if getattr(config, name) is not None
        and not name.startswith(other_heads)
        and not name.endswith("_token_id")
        and name != "tasks"
    }
    environment = Environment(keep_trailing_newline=True)
    environment.filters |= {
        "text": _text,
        "number": lambda value: f"{value:,}" if isinstance(value, int) else f"{value:.4f}",
    }
    return environment.from_string(files(__package__).joinpath("card_template.md").read_text("utf-8")).render(
        metadata=yaml.safe_dump(metadata, sort_keys=False, allow_unicode=True, width=1000).strip(),
        title=title,
        summary=summary,
        method=method,
        usage=_usage(model, task, model_id, ", trust_remote_code=True" if method else ""),
        labels=list(config.id2label.values()) if task.endswith("classification") else [],
        facts=facts,
        settings=settings | facts.settings,
    )


def recorded_facts(folder: Path) -> CardFacts:
    """Of a model that a command saved."""
    return CardFacts(**json.loads((folder / TRAINING_LOG).read_text())["card"])


def with_model_id(card: str, model_id: str) -> str:
    """The card with its usage pointing at `model_id`."""
    return _MODEL_ID_LINE.sub(lambda _: _model_id_line(model_id), card, count=1)


def write_default_card(model: Any, folder: Path, repo_id: str | None) -> None:
    """The card for a plain `save_pretrained` or `push_to_hub`. One that says more is left alone."""
    path = folder / "README.md"
    present = path.read_text("utf-8", "replace") if path.exists() else _DEFAULT_MARK
    if _DEFAULT_MARK in present or "# Model Card for Model ID" in present:
        path.write_text(render_card(model, repo_id or str(folder), CardFacts()), "utf-8")

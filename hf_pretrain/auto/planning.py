"""`auto` as a method: word vectors from the raw text, then a stage that chooses the route."""

from dataclasses import replace

from ..data.copies import group_numbers
from ..errors import InputError
from ..models.pretrained.training_pretrained import ENCODER_TUNING, TAGGER_TUNING
from ..models.word2vec.training_word2vec import WORD2VEC
from ..runs.processes import processes
from ..runs.run import Run
from ..tasks.classification import Classification
from ..tasks.tagging import Tagging
from ..training.fine_tuning import FineTuning
from ..training.method import Method
from ..training.request import Request, Start, Trained
from ..training.settings import SIZES, Overrides, Preset, TaskPreset, Values, field_types
from ..training.stage import VOCABULARY_OPTIONS, Stage

_VECTOR_TIME = 0.25
_LEAST_TEXTS = 4
_LINEAR_TAGGER = {"tagger_hidden_size": 0, "tagger_spelling_size": 0, "tagger_window": 1}


class Choosing(FineTuning):
    """Its settings are for tuning the encoder."""

    name = "choosing a route"

    def __init__(self, request: Request, words: FineTuning) -> None:
        super().__init__(request)
        self._words = words

    def unread(self) -> set[str]:
        given, unread = self.settings.given, {"linear_probe", "gradual_unfreezing", *self.settings.config}
        unread |= {"linear_crf_share", *["max_length"] * self.request.task.by_word}
        return (
            super().unread() | unread | (given - {"take_first", "use_cpu"} if self.request.encoder == "none" else set())
        )

    def values(self) -> Values:
        from .encoder import default_encoder

        return super().values() | {
            "encoder": self.request.encoder or f"{default_encoder(self.request.examples)}, by the language"
        }

    def run(self, run: Run, start: Start) -> Trained:
        from .choice import choose  # scikit-learn is slow to import.
        from .tag_choice import choose_tagger

        request, own = self.request, {*self.settings.config, *VOCABULARY_OPTIONS, "threads", *self.unread()}
        run.facts.data.append(("training", request.source, f"{len(request.examples):,} labelled examples"))
        settings = {name: value for name, value in request.overrides.main.items() if name not in own}
        return (choose_tagger if isinstance(request.task, Tagging) else choose)(
            run, self._words, replace(start, method=WORD2VEC), replace(request, overrides=Overrides(settings))
        )


class AutoMethod(Method):
    def plan(self, request: Request) -> list[Stage]:
        if request.self_train:
            raise InputError("auto already self-trains wherever that helps. Leave out --self-train.")
        task = request.task
        groups = (
            task.grouped_passages(request.examples)[1] if isinstance(task, Tagging) else group_numbers(request.examples)
        )
        if (count := len(set(groups))) < _LEAST_TEXTS:
            has_groups = any("group" in example for example in request.examples)
            what = "groups of labelled texts" if has_groups else "different labelled texts"
            raise InputError(
                f"auto needs cross-validation, but there are only {count} {what}. Label at least {_LEAST_TEXTS}."
            )
        if processes().num_processes > 1:
            raise InputError("auto runs in one process. Start it without torchrun or accelerate launch.")
        request = replace(request, raw=request.raw and request.raw.rereadable())
        (main, early), start = request.overrides, Start(WORD2VEC.name, WORD2VEC)
        shared = {*field_types(WORD2VEC.config_class), *VOCABULARY_OPTIONS, "threads", "use_cpu"}
        given = {
            name: main[name] for name in main if name in shared and not name.startswith(("classifier_", "pool_", "tag"))
        }
        own = replace(
            request, start=start, overrides=Overrides({"small_text": True} | given | early), held_out=[], callbacks=()
        )
        vectors = WORD2VEC.plan_pretraining(own, _VECTOR_TIME)
        vectors.fills_time, vectors.config.architectures = False, [vectors.head]
        words = replace(own, start=Start(vectors.name, WORD2VEC, vectors.config), overrides=Overrides(), vectors=None)
        if isinstance(task, Tagging):
            words = replace(words, overrides=Overrides(_LINEAR_TAGGER))
        return [vectors, Choosing(request, WORD2VEC.fine_tuning(words))]


AUTO = AutoMethod(
    "auto",
    "",
    WORD2VEC.config_class,
    WORD2VEC.tokenizer_class,
    dict.fromkeys(
        SIZES, Preset({Classification: TaskPreset(ENCODER_TUNING), Tagging: TaskPreset({}, tagger=TAGGER_TUNING)})
    ),
    fine_tuning=Choosing,
    default_minutes=5,
    finds_raw_text=True,
    takes_encoder=True,
)

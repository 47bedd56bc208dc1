"""Word vectors that a stage trains on its own raw text, to start its model's embedding matrix."""

from dataclasses import dataclass

from pydantic import NonNegativeInt, PositiveInt

from ..base.tokenization_base import TextTokenizer
from ..data.corpus import Corpus
from ..data.vocabulary import vocabulary_settings
from ..evaluation.word_vectors import WordVectors
from ..runs.guards import last_whole_checkpoint
from ..runs.reports import Report
from ..runs.run import Run
from ..tasks.classification import Classification
from .overrides import Overrides
from .pretraining import Pretraining
from .readers import reads
from .request import ModelSource, Request, Role
from .settings import Options, Values
from .stage import Stage

_TIME_DIVISOR = 5  # The vectors get a fifth of the time of the stage that they start.


@dataclass(frozen=True)
class VectorOptions(Options):
    """These options are for a stage whose embedding matrix can start from word vectors of its own raw text."""

    vector_epochs: NonNegativeInt = 0
    threads: PositiveInt | None = None


class VectorStart(Stage):
    """This mixin gives a stage a `vector_stage`, which is a pre-training by its method's `vector_method`.

    Attributes:
        repeats_small_text: Whether that stage takes more epochs on a small text, even if no task is known.
    """

    options: VectorOptions
    vector_stage: Pretraining | None = None
    repeats_small_text = False

    @reads("threads", switch="vector_epochs")
    def has_vector_stage(self) -> bool:
        return self.vector_stage is not None

    def plan_vectors(self, width: int, time_share: float) -> Pretraining | None:
        """Return a stage that trains vectors of this `width`, unless none are wanted or the user gave some."""
        request = self.request
        method = self.method.vector_method
        if method is None or method.pretraining is None:
            return None
        if not self.options.vector_epochs or request.source.vectors is not None:
            return None

        # Only what the user has set counts as given. As a mere default, the epochs may grow for a small text.
        defaults: Values = {"hidden_size": width, "num_train_epochs": self.options.vector_epochs}
        if self.repeats_small_text and request.setup.rules.repeats_small_text:
            defaults["small_text"] = True
        if self.options.threads is not None:
            defaults["threads"] = self.options.threads
        given = {name: value for name, value in request.overrides.main.items() if name in ("threads", "use_cpu")}
        if "vector_epochs" in self.settings.given:
            given["num_train_epochs"] = self.options.vector_epochs
        role = Role(
            name="word vectors",
            defaults=defaults,
            may_fill_time=False,
            may_learn_words=False,  # The model that they start reads single characters.
            suits_task=isinstance(request.labelled.task, Classification) and request.setup.rules.vectors_suit_task,
        )
        source = ModelSource(method.name, method)
        vector_request = Request(source, request.setup, Overrides(given), request.labelled, request.raw, role=role)
        return method.pretraining(vector_request, time_share)

    def plan_embedding_start(self) -> Pretraining | None:
        """Return a stage that trains vectors for a new model's whole embedding matrix, if that is wanted."""
        if not (self.builds_tokenizer() and self.options.vector_epochs):
            return None
        width = getattr(self.config, self.config.embedding_size_field)
        return self.plan_vectors(width, self.time_share / _TIME_DIVISOR)

    def train_vectors(self, run: Run, corpus: Corpus, tokenizer: TextTokenizer) -> tuple[WordVectors | None, Report]:
        """Return vectors for the tokenizer's words, and their report.

        There are none if no stage was planned for them, or if a checkpoint is about to replace the model's weights.
        """
        stage = self.vector_stage
        if stage is None or last_whole_checkpoint(run.folder.stage(self.name)):
            return None, Report()
        config = stage.settings.apply_to(stage.method.config_class(**vocabulary_settings(tokenizer)))
        model = stage.method.models[stage.head](config)
        report = stage.train(run, model, tokenizer, corpus)
        return WordVectors(model, tokenizer), report

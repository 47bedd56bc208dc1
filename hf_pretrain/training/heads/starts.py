"""The ways in which a head can start, and the choice among them.

With few labels, a linear fit on the frozen encoder is most of what can be learnt, and fine-tuning from it cannot be
led astray by a random head (Kumar et al. 2022). The fits are imported late, since scikit-learn and numba are slow to
import.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from transformers import PreTrainedConfig, PreTrainedModel, TokenizersBackend

from ...base.heads import SequenceClassification
from ...data.examples import Example
from ...hub.registration import model_classes
from ...linear.crf_settings import CrfSettings
from ...tasks.base import Task
from ...tasks.classification import Classification, TextLabels
from ...tasks.regression import Regression
from ..settings import Settings


@dataclass(frozen=True)
class HeadFacts:
    """This is what a stage knows of its head when it is planned.

    Attributes:
        task: The head's task.
        config: The model's config as far as the settings decide it.
        settings: The stage's settings.
        seed: The seed for samples and folds.
        is_new: False if the head comes with the saved model, or with a model that the user has built.
        has_trained_encoder: Whether what the head reads is more than random.
        linear_probe: Whether a linear fit is asked for.
        word_pairs: Whether weights for words and word pairs are asked for.
        mean_pooling: Whether it reads the mean of a stock encoder's states.
        new_crf: The settings of a tagger's CRF, if it gets a new one.
        is_linear_tagger: Whether a tagger's emissions are linear in the encoder's states.
    """

    task: Task
    config: PreTrainedConfig
    settings: Settings
    seed: int
    is_new: bool
    has_trained_encoder: bool
    linear_probe: bool
    word_pairs: bool = False
    mean_pooling: bool = False
    new_crf: CrfSettings | None = None
    is_linear_tagger: bool = False

    @property
    def can_probe_states(self) -> bool:
        """Return whether this is a linear head for whole texts, on a trained encoder, with a linear fit asked for."""
        task = self.task
        is_for_texts = isinstance(task, Classification) or (isinstance(task, TextLabels) and task.ranks_labels)
        if not (self.linear_probe and self.has_trained_encoder and is_for_texts):
            return False
        config = self.config
        if issubclass(model_classes(config)[task.head], SequenceClassification):
            return config.classifier_norm in ("standardize", "cosine") and not config.classifier_hidden_size
        # A head of a method's own, such as ELMo's, is linear only in the word vectors that it may also pool.
        return getattr(config, "pool_embeddings", False)


@dataclass(frozen=True)
class HeadStart:
    """A head start gives a head its first weights. This base class leaves them as they are.

    Attributes:
        name: What `--dry-run` prints.
        is_linear_probe: Whether it is what the setting `linear_probe` asks for.
    """

    head: HeadFacts
    name: ClassVar[str]
    is_linear_probe: ClassVar[bool] = True

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        return True

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        """Set the head's weights from the tokenized training `rows`."""


class RandomStart(HeadStart):
    name = "random weights"
    is_linear_probe = False


class OwnWeights(HeadStart):
    name = "the weights that it has"
    is_linear_probe = False


class LinearCrfStart(HeadStart):
    name = "a linear CRF on the encoder's states and on spelling"

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        return head.linear_probe and head.new_crf is not None and head.is_linear_tagger

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from .crf import add_linear_crf

        assert self.head.new_crf is not None
        add_linear_crf(model, rows, self.head.new_crf)


class NgramStart(HeadStart):
    name = "ridge regression on n-grams, and on any trained word vectors"

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        is_asked_for = head.linear_probe and head.word_pairs
        return is_asked_for and isinstance(head.task, Classification) and not head.config.classifier_hidden_size

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from .ridge import RidgeFit

        RidgeFit(model, tokenizer, rows, reads_states=self.head.can_probe_states, word_pairs=True).fit(self.head.seed)


class LogisticStart(HeadStart):
    name = "logistic regression on the encoder's states"

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        if not head.can_probe_states or isinstance(head.task, Regression):
            return False
        # Word vectors beside the states would be a second set of features, which only the ridge fit can mix in.
        return not head.config.pool_embeddings and head.config.classifier_norm == "standardize"

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from .logistic import fit_classifier_head

        penalty = fit_classifier_head(model, rows, self.head.seed)
        # Fine-tuning keeps the same penalty, so it starts from an optimum.
        model.config.classifier_l2 = self.head.settings.config.get("classifier_l2", penalty)


class RidgeStart(HeadStart):
    name = "ridge regression on the encoder's states, and on any pooled word vectors"

    @staticmethod
    def suits(head: HeadFacts) -> bool:
        return head.can_probe_states

    def fit(self, model: PreTrainedModel, tokenizer: TokenizersBackend, rows: list[Example]) -> None:
        from .ridge import RidgeFit

        RidgeFit(model, tokenizer, rows).fit(self.head.seed)


USUAL_STARTS: tuple[type[HeadStart], ...] = (LinearCrfStart, NgramStart, LogisticStart, RidgeStart)


def choose_head_start(head: HeadFacts, candidates: Sequence[type[HeadStart]]) -> HeadStart:
    """Return the first of `candidates` that suits `head`, or else a start that leaves its weights alone."""
    for candidate in candidates:
        if candidate.suits(head):
            return candidate(head)
    if head.is_new:
        return RandomStart(head)
    return OwnWeights(head)

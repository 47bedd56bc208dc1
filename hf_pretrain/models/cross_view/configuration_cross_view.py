"""Cross-View Training's settings."""

from dataclasses import field
from typing import Any

from ...base.configuration_base import EncoderConfig


class CrossViewConfig(EncoderConfig):
    """These are Cross-View Training's settings. The defaults are the paper's.

    Attributes:
        embedding_size: Width of the embedding matrix.
        max_characters: Ids per word. The CNN reads two bytes fewer of its UTF-8; the embedding matrix sees all of it.
        filters: A [width, count] for each convolution over characters.
        combine: `add` or `concatenate` the word's vector and the CNN's.
        lstm_size: Layer 1's cells in each direction.
        projection_size: The width that those cells are projected to; 0 for no projection.
        hidden_size: Width of layer 2, both directions together.
        head_size: Width of the ReLU layer in every primary and auxiliary head.
        labelled_dropout: Dropout on word vectors, CNN features and LSTM outputs, in a labelled batch.
        unlabelled_dropout: The same dropout in an unlabelled batch.
        word_dropout: The chance that the embedding matrix sees a word as unknown, which trains that row.
        label_smoothing: Of gold tags and gold translations.
        cross_view_weight: The loss is the supervised one plus this times the unlabelled one.
        confidence_power: A tagger's students weigh each word by the teacher's top probability to this power.
        relation_size: The parser projects the dependent's side to this width.
        target_vocab_size: The translator's byte-pair tokens, or fewer if the text is short.
        decoder_size: The cells in each layer of the translator's LSTM.
        decoder_layers: The number of layers in that LSTM.
        attention_dropout: On the attention weights of one auxiliary decoder.
        beams: The beam width for translating.
        teacher_beams: The beam width for the teacher's translations of unlabelled text.
        tasks: For several tasks at once: each name's `kind` and `labels`. A parser's first label is the root's.
        selected_task: Which of these a single-task class takes; by default the first of its kind.
        character_size: The width of a character's vector.
    """

    model_type = "cross_view"
    keys_to_ignore_at_inference = ["cache", "supervised_loss", "cross_view_loss"]
    embedding_size_field = "embedding_size"

    embedding_size: int = 300
    max_characters: int = 22
    character_size: int = 50
    filters: list[list[int]] = field(default_factory=lambda: [[2, 100], [3, 100], [4, 100]])
    combine: str = "add"
    lstm_size: int = 1024
    projection_size: int = 512
    hidden_size: int = 1024
    head_size: int = 512
    labelled_dropout: float = 0.5
    unlabelled_dropout: float = 0.2
    word_dropout: float = 0.0
    label_smoothing: float = 0.1
    cross_view_weight: float = 1.0
    confidence_power: float = 0.0
    relation_size: int = 128

    target_vocab_size: int = 16000
    decoder_size: int = 512
    decoder_layers: int = 2
    attention_dropout: float = 0.2
    beams: int = 10
    teacher_beams: int = 10

    tasks: dict[str, dict[str, Any]] | None = None
    selected_task: str | None = None

    @property
    def layer_sizes(self) -> list[int]:
        input_size = self.embedding_size
        if self.combine == "concatenate":
            input_size += sum(count for _, count in self.filters)
        first_layer_size = 2 * (self.projection_size or self.lstm_size)
        return [input_size, first_layer_size, self.hidden_size]

    def narrow_to(self, kind: str) -> str:
        """Return the name of a single-task class's head. If it is one of `tasks`, the config becomes that task's."""
        tasks = self.tasks or {}
        names = [name for name, task in tasks.items() if task["kind"] == kind]
        if tasks and self.selected_task is not None and self.selected_task not in names:
            raise ValueError(
                f"This model has no {kind} task called {self.selected_task!r}. It has: {', '.join(tasks)}."
            )
        self.tasks = None
        if not names:
            return self.selected_task or kind
        self.selected_task = self.selected_task or names[0]
        task = tasks[self.selected_task]
        self.id2label = dict(enumerate(task["labels"]))
        self.label2id = {label: index for index, label in self.id2label.items()}
        self.tag_scheme = task.get("tag_scheme")
        self.tag_column = task.get("tag_column")
        self.tag_from_spans = task.get("tag_from_spans", False)
        return self.selected_task

    def check(self) -> None:
        super().check()
        self._check_choice("combine", "add", "concatenate")
        self._check_at_least(1, "embedding_size", "character_size", "lstm_size", "head_size", "relation_size")
        self._check_at_least(1, "decoder_size", "decoder_layers", "beams", "teacher_beams")
        self._check_at_least(0, "projection_size", "label_smoothing", "cross_view_weight", "confidence_power")
        self._check_filters()
        if self.hidden_size % 2:
            raise ValueError(
                f"hidden_size is {self.hidden_size}; it is split between two directions, so it must be even."
            )
        if self.projection_size >= self.lstm_size:
            raise ValueError(f"projection_size must be below lstm_size ({self.lstm_size}), or 0 for no projection.")

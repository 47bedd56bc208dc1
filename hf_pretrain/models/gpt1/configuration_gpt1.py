"""GPT-1's settings."""

from typing import Any

from ...base.configuration_base import EncoderConfig

# Start, delimiter and extract, in the order of their ids.
TASK_TOKENS = ("<start>", "<delimiter>", "<extract>")
_MIN_POSITIONS = 8


class Gpt1Config(EncoderConfig):
    """These are GPT-1's settings. The defaults are the paper's.

    Attributes:
        vocab_size: The tokens that the language model predicts. The three task tokens come after them.
        first_task_token: The id of `<start>`; 0 stands for `vocab_size`.
        intermediate_size: Width of the feed-forward layers; by default four times `hidden_size`.
        pre_norm: Normalise before each sub-layer and at the top, as GPT-2 does, instead of after each.
        activation: `gelu_new` (the tanh form), `gelu`, `relu` or `silu`.
        softmax_samples: Draws for a sampled training softmax, the auxiliary loss included; 0 trains with the full one.
        unigram_start: `observe_counts` makes an untrained model predict each token by its frequency.
        lm_loss_weight: A task's `loss` gains this times the language-model loss on its inputs.
        symmetric: For similarity. The classifier reads each pair in both orders and adds the two states.
        score_mean: With one label, the head predicts (score - score_mean) / score_scale.
        score_scale: The unit of that prediction, and of its loss.
        num_hidden_layers: The number of Transformer blocks.
        num_attention_heads: The number of attention heads in each block.
        max_position_embeddings: The most tokens that the model reads at once.
        layer_norm_eps: The epsilon of layer normalisation.
        initializer_range: The standard deviation of the initial weights.
        embedding_dropout: Dropout on the embedded tokens.
        attention_dropout: Dropout on the attention weights.
        residual_dropout: Dropout on the output of each sub-layer.
    """

    model_type = "gpt1"
    keys_to_ignore_at_inference = ["cache", "task_loss", "lm_loss"]

    vocab_size: int = 40478
    first_task_token: int = 0
    hidden_size: int = 768
    intermediate_size: int | None = None
    num_hidden_layers: int = 12
    num_attention_heads: int = 12
    max_position_embeddings: int = 512
    pre_norm: bool = False
    activation: str = "gelu_new"
    layer_norm_eps: float = 1e-5
    initializer_range: float = 0.02
    embedding_dropout: float = 0.1
    attention_dropout: float = 0.1
    residual_dropout: float = 0.1
    softmax_samples: int = 0
    unigram_start: bool = False
    tie_word_embeddings: bool = True
    unk_token_id: int | None = None
    eos_token_id: int | None = 1

    lm_loss_weight: float = 0.5
    symmetric: bool = False
    score_mean: float = 0.0
    score_scale: float = 1.0
    classifier_pooling: str = "last"
    classifier_dropout: float = 0.1

    def __post_init__(self, **kwargs: Any) -> None:
        self.first_task_token = self.first_task_token or self.vocab_size
        super().__post_init__(**kwargs)

    @property
    def layer_sizes(self) -> list[int]:
        return [self.hidden_size] * (self.num_hidden_layers + 1)

    @property
    def token_count(self) -> int:
        return max(self.vocab_size, self.first_task_token + len(TASK_TOKENS))

    def check(self) -> None:
        super().check()
        self._check_choice("activation", "gelu_new", "gelu", "relu", "silu")
        self._check_at_least(1, "num_hidden_layers", "num_attention_heads")
        self._check_at_least(_MIN_POSITIONS, "max_position_embeddings")
        self._check_at_least(0, "softmax_samples", "lm_loss_weight")
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(
                f"hidden_size {self.hidden_size} is not divisible by {self.num_attention_heads} heads. "
                "Set num_attention_heads to one of its divisors."
            )

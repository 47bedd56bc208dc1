"""What every model shares: initialisation, input checks and self-contained checkpoints."""

import os
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init

from ..layers.normalization import Standardize
from .adapters import train_heads
from .arguments import as_arguments
from .carried_code import AUTO_CLASSES, CodeSaver, base_name, sibling
from .configuration_base import EncoderConfig

_EMBEDDING_BOUND = 0.1  # New embeddings are uniform between this and its negative.


def real_tokens(tokens: Tensor, attention_mask: Tensor | None) -> Tensor:
    """Return a boolean (batch, words) mask. In generation the one given covers the whole history, so its end counts."""
    if attention_mask is None:
        return tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
    width = tokens.shape[1]
    return attention_mask.narrow(1, attention_mask.shape[1] - width, width).bool()


def _auto_map(config_class: type, module: str) -> dict[str, str]:
    """Return the class that each Auto class is to load, for the method with this config and modeling module."""
    auto_map = {"AutoConfig": f"{base_name(config_class.__module__)}.{config_class.__name__}"}
    prefix = config_class.__name__.removesuffix("Config")
    namespace = vars(sys.modules[module])
    # In a checkpoint's own code, the tagger is not imported until it is asked for.
    names = {*namespace, *namespace.get("LAZY_CLASSES", ())}
    for suffix, auto_class in AUTO_CLASSES.items():
        if prefix + suffix in names:
            auto_map[auto_class] = f"{base_name(module)}.{prefix}{suffix}"
    return auto_map


class CarryLoss(torch.autograd.Function):
    """The identity on `logits`, whose backward pass also descends `scale` times `loss`."""

    @staticmethod
    def forward(context: Any, logits: Tensor, loss: Tensor, scale: float) -> Tensor:
        context.scale = torch.full_like(loss, scale)
        return logits.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradients[0], context.scale, None


class EncoderPreTrainedModel(PreTrainedModel):
    """The base of every model here. Heads keep their encoder as `model`, and its embedding matrix is `embeddings`."""

    config: EncoderConfig
    base_model_prefix = "model"
    # Losses are batch means, which Trainer must divide by the accumulation steps itself.
    accepts_loss_kwargs = False
    supports_gradient_checkpointing = True
    new_words_start_at_mean = True
    # What the encoder reads beside `input_ids`.
    extra_inputs: tuple[str, ...] = ()
    # For a task that transformers has no pipeline for: its class in the method's `pipelines_` file.
    pipeline_class: ClassVar[str | None] = None
    # Installed by `import hf_pretrain`: cards need libraries that a checkpoint's own code may not import.
    card_writer: ClassVar[Callable[..., None] | None] = None
    # What Trainer multiplies a batch's loss by before the backward pass. `LossTermsCallback` keeps it current.
    loss_scale: float | None = None
    # What a tagger's head was built for.
    head_labels: list[str] | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":
            train_heads(self, value)

    def build_encoder(self) -> "EncoderPreTrainedModel":
        """Return a new `<Prefix>Model` for this config. Each method's base class says which."""
        raise NotImplementedError

    def build_task_layers(self) -> None:
        """Build whatever a method puts between its encoder and a task head."""

    def encode(self, tokens: Tensor, mask: Tensor, **inputs: Tensor) -> tuple[Tensor, ...]:
        """Return the layers that a task head chooses from, each (batch, words, size)."""
        inputs |= as_arguments(tokens)
        return self.model(attention_mask=mask, output_hidden_states=True, return_dict=True, **inputs).hidden_states

    def task_penalty(self) -> Tensor | float:
        """Return what the layers of `build_task_layers` add to the training loss."""
        return 0.0

    def add_loss(self, loss: Tensor | None, logits: Tensor, extra: Tensor | float) -> tuple[Tensor | None, Tensor]:
        """Return `loss` plus `extra`, and `logits`.

        For label smoothing or a `compute_loss_func`, Trainer withholds `labels` and makes its own loss from the logits.
        There is then no `loss` to add to, so the logits carry the gradient of `extra`.
        """
        if loss is not None:
            return loss + extra, logits
        if not (isinstance(extra, Tensor) and extra.requires_grad):
            return None, logits
        if self.loss_scale is None:
            warnings.warn(
                "Training without `labels`: the model's extra loss terms join the backward pass through the logits. "
                "With gradient accumulation or fp16, add hf_pretrain.LossTermsCallback() so that they are scaled too.",
                stacklevel=1,
            )
        return None, CarryLoss.apply(logits, extra, 1.0 if self.loss_scale is None else self.loss_scale)

    def get_input_embeddings(self) -> nn.Embedding:
        return self.base_model.embeddings

    def set_input_embeddings(self, value: nn.Embedding) -> None:
        self.base_model.embeddings = value

    def observe_counts(self, counts: Tensor) -> None:
        """Tell a pre-training head how often each id occurs in the text that it is about to read."""

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.LSTM):
            bound = module.hidden_size**-0.5
            for parameter in module.parameters():
                init.uniform_(parameter, -bound, bound)
        elif isinstance(module, nn.Linear):
            bound = module.in_features**-0.5
            init.uniform_(module.weight, -bound, bound)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.uniform_(module.weight, -_EMBEDDING_BOUND, _EMBEDDING_BOUND)
        elif isinstance(module, Standardize):
            init.zeros_(module.mean)
            init.ones_(module.scale)
        else:
            super()._init_weights(module)
        # Layers list these themselves. Naming their classes here would put a CRF into every model's code.
        for tensor in getattr(module, "tensors_starting_at_zero", ()):
            init.zeros_(tensor)

    @classmethod
    def register_for_auto_class(cls, auto_class: str = "AutoModel") -> None:
        """Do nothing, since `save_pretrained` always bundles the code, for every head."""

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], is_main_process: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        self.config.architectures = [type(self).__name__]  # The card needs it before transformers would set it.
        if self.head_labels is not None:
            is_renamed = self.head_labels != self.config.label_names
            self.config.head_labels = self.head_labels if is_renamed else None
        # A user's subclass is saved with the code of the method that it derives from.
        config_class = next(cls for cls in type(self.config).__mro__ if ".configuration_" in cls.__module__)
        # As remote code, the config and the model may have been imported into different packages.
        name = sibling(base_name(config_class.__module__), "modeling")
        module = next(cls.__module__ for cls in type(self).__mro__ if base_name(cls.__module__) == name)
        self.config.auto_map = _auto_map(config_class, module)
        if is_main_process:
            folder = Path(save_directory)
            folder.mkdir(parents=True, exist_ok=True)
            CodeSaver.save(module, folder)
            self._save_pipeline(module, folder)
            self._write_card(folder, kwargs.get("repo_id"))
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)

    def _save_pipeline(self, module: str, folder: Path) -> None:
        """Save the code of the head's own pipeline, if it has one, and name it in the config."""
        if hasattr(self.config, "custom_pipelines"):
            del self.config.custom_pipelines
        if self.pipeline_class is None:
            return
        # transformers has no Auto class for a parser or for several tasks, so remote code borrows this one.
        head_modules = (module, sibling(module, "tagging"))
        name = next(cls.__name__ for cls in type(self).__mro__ if cls.__module__ in head_modules)
        self.config.auto_map["AutoModelForPreTraining"] = f"{base_name(module)}.{name}"
        pipelines = sibling(module, "pipelines")
        CodeSaver.save(pipelines, folder)
        if (folder / f"{base_name(pipelines)}.py").exists():
            # Under a task's registered name, this entry would demand `trust_remote_code` even with the package.
            entry = {"impl": f"{base_name(pipelines)}.{self.pipeline_class}", "pt": ["AutoModelForPreTraining"]}
            self.config.custom_pipelines = {"saved-task": entry}

    def _upload_modified_files(self, working_dir: str, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        # `push_to_hub` has just replaced our card with the repository's, or with an empty form.
        self._write_card(Path(working_dir), repo_id)
        return super()._upload_modified_files(working_dir, repo_id, *args, **kwargs)

    def _write_card(self, folder: Path, repo_id: str | None) -> None:
        writer = EncoderPreTrainedModel.card_writer
        if writer is not None:
            writer(self, folder, repo_id)

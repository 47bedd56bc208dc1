"""The original `options.json` and `weights.hdf5`, in and out."""

import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from ..._files import check_expansion, open_bytes, read_lines
from ...base.characters import CHARACTERS
from ...data.vocabulary import vocabulary_settings
from ...data.writing import write_hdf5
from ...errors import InputError
from .configuration_elmo import ElmoConfig
from .modeling_elmo import ElmoModel
from .tokenization_elmo import ElmoTokenizer

# Far above any published model, and checked before anything is built.
_MAX_LAYERS = 64  # Of each sort: LSTMs, highways and convolutions.
_MAX_CHARACTERS = 4096
_MAX_WIDTH = 1 << 17
_MAX_PARAMETERS = 1 << 31

_HDF5_MAGIC = b"\x89HDF"
_CHARACTER_EMBEDDINGS = "char_embed"
_FLOAT_BYTES = 4


class _Dataset(NamedTuple):
    """This is one array of the HDF5 file."""

    name: str
    keys: list[str]  # Our tensors that it holds.
    make: Callable[..., Tensor]  # Makes the array from those tensors.

    def from_state(self, state: Mapping[str, Tensor]) -> Tensor:
        return self.make(*(state[key] for key in self.keys))


def _unchanged(bias: Tensor) -> Tensor:
    return bias


def _transposed(weight: Tensor) -> Tensor:
    return weight.T


def _joined_and_transposed(input_weight: Tensor, recurrent_weight: Tensor) -> Tensor:
    return torch.cat([input_weight, recurrent_weight], 1).T


def _without_padding_row(embeddings: Tensor) -> Tensor:
    return embeddings[1:]


def _as_convolution(weight: Tensor, width: int) -> Tensor:
    """Return (filters, width * character_size) weights as (1, width, character_size, filters)."""
    return weight.T.reshape(1, width, -1, len(weight))


def _linear_datasets(
    weight_name: str, bias_name: str, module: str, make_weight: Callable[[Tensor], Tensor] = _transposed
) -> Iterator[_Dataset]:
    yield _Dataset(weight_name, [f"token_encoder.{module}.weight"], make_weight)
    yield _Dataset(bias_name, [f"token_encoder.{module}.bias"], _unchanged)


def _datasets(config: ElmoConfig) -> Iterator[_Dataset]:
    """Yield the file's arrays. The original stores matrices as (in, out), and has no row for the padding character."""
    yield _Dataset(_CHARACTER_EMBEDDINGS, ["token_encoder.characters.weight"], _without_padding_row)
    for index, (width, _) in enumerate(config.filters):
        make_weight = partial(_as_convolution, width=width)
        yield from _linear_datasets(f"CNN/W_cnn_{index}", f"CNN/b_cnn_{index}", f"convolutions.{index}", make_weight)
    for index in range(config.highways):
        group = f"CNN_high_{index}"
        yield from _linear_datasets(f"{group}/W_carry", f"{group}/b_carry", f"highways.{index}.gate")
        yield from _linear_datasets(f"{group}/W_transform", f"{group}/b_transform", f"highways.{index}.transform")
    if _count_filters(config) != config.hidden_size // 2:
        yield from _linear_datasets("CNN_proj/W_proj", "CNN_proj/b_proj", "projection")
    for direction in range(2):
        for layer in range(config.num_hidden_layers):
            # TensorFlow wraps its cells only if there are several.
            stack = f"MultiRNNCell/Cell{layer}/" if config.num_hidden_layers > 1 else ""
            cell = f"RNN_{direction}/RNN/{stack}LSTMCell"
            lstm = f"layers.{layer}.directions.{direction}"
            yield _Dataset(f"{cell}/W_0", [f"{lstm}.input.weight", f"{lstm}.recurrent.weight"], _joined_and_transposed)
            yield _Dataset(f"{cell}/B", [f"{lstm}.input.bias"], _unchanged)
            yield _Dataset(f"{cell}/W_P_0", [f"{lstm}.projection.weight"], _transposed)


def _count_filters(config: ElmoConfig) -> int:
    return sum(count for _, count in config.filters)


def _is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_bytes(path) as file:
        return file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC


def recognizes(paths: Sequence[Path]) -> bool:
    """Return whether the paths are an HDF5 file and one other."""
    return len(paths) == 2 and _is_hdf5(paths[0]) != _is_hdf5(paths[1])


def _read_options(path: Path, vocabulary: Mapping[str, Any]) -> ElmoConfig:
    """Return the config that `options.json` describes."""
    try:
        options = json.loads("".join(read_lines(path)))
        _refuse_unsupported(options)
        config = _config_from(options, vocabulary)
        _refuse_vast_sizes(config)
    except KeyError as error:
        raise InputError(
            f"{path}: the option {error} is missing. Give the options.json that came with the weights."
        ) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as ELMo's options: {error}") from None
    return config


def _refuse_unsupported(options: dict[str, Any]) -> None:
    if "char_cnn" not in options:
        raise ValueError("it has no char_cnn, and models that read whole words are not supported")
    if not options.get("bidirectional", True):
        raise ValueError("bidirectional is false, and one-direction models are not supported")
    lstm = options["lstm"]
    n_characters = options["char_cnn"].get("n_characters", CHARACTERS)
    if n_characters not in (CHARACTERS - 1, CHARACTERS):  # Without and with the padding character.
        raise ValueError(f"n_characters is {n_characters}, and only UTF-8 bytes (261 or 262) are supported")
    if lstm["dim"] <= lstm["projection_dim"]:
        raise ValueError("dim is not above projection_dim, and LSTMs without a projection are not supported")


def _config_from(options: dict[str, Any], vocabulary: Mapping[str, Any]) -> ElmoConfig:
    lstm = options["lstm"]
    cnn = options["char_cnn"]
    return ElmoConfig(
        hidden_size=2 * int(lstm["projection_dim"]),
        lstm_size=int(lstm["dim"]),
        num_hidden_layers=int(lstm.get("n_layers", 1)),
        cell_clip=_clip_limit(lstm.get("cell_clip")),
        projection_clip=_clip_limit(lstm.get("proj_clip")),
        skip_connections=bool(lstm.get("use_skip_connections")),
        max_characters=int(cnn["max_characters_per_token"]),
        character_size=int(cnn["embedding"]["dim"]),
        filters=[[int(width), int(count)] for width, count in cnn["filters"]],
        activation=cnn["activation"],
        highways=int(cnn.get("n_highway") or 0),
        has_softmax=False,
        **vocabulary,
    )


def _clip_limit(option: float | None) -> float | None:
    """Return a limit as a float, and an absent or zero one as it is."""
    if not option:
        return option
    return float(option)


def _refuse_vast_sizes(config: ElmoConfig) -> None:
    most_layers = max(config.num_hidden_layers, config.highways, len(config.filters))
    widest = max(config.lstm_size, config.character_size, _count_filters(config))
    if most_layers > _MAX_LAYERS or widest > _MAX_WIDTH or config.max_characters > _MAX_CHARACTERS:
        raise ValueError("its sizes are beyond the supported limits")


def _read_weights(path: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, Tensor]:
    """Return the file's arrays, which must have exactly these names and shapes."""
    import h5py

    with open_bytes(path) as file:
        content = io.BytesIO(file.read())
    try:
        with h5py.File(content) as weights:
            names: list[str] = []
            weights.visit(names.append)
            found = {name: weights[name] for name in names if isinstance(weights[name], h5py.Dataset)}
            _refuse_other_names(path, found.keys(), shapes.keys())
            for name, data in found.items():
                if data.shape != shapes[name] or data.external or data.is_virtual:
                    raise InputError(f"{path}: {name} has the shape {data.shape}, but the options need {shapes[name]}.")
            check_expansion(path, _FLOAT_BYTES * sum(data.size for data in found.values()))
            return {name: torch.from_numpy(np.asarray(data, np.float32)) for name, data in found.items()}
    except OSError as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from None


def _refuse_other_names(path: Path, found: Set[str], expected: Set[str]) -> None:
    if found == expected:
        return
    name = min(found ^ expected)
    fault = "has an unexpected tensor" if name in found else "lacks the tensor"
    raise InputError(f"{path} {fault} {name}. Are these the options of these weights?")


def convert(paths: Sequence[Path]) -> tuple[ElmoModel, ElmoTokenizer]:
    """Return the model in an options file and a weights file, given in either order, and a tokenizer for it."""
    options_path, weights_path = sorted(paths, key=_is_hdf5)
    tokenizer = ElmoTokenizer.for_imported_weights()
    config = _read_options(options_path, vocabulary_settings(tokenizer))
    tokenizer.match(config)
    with torch.device("meta"):
        model = ElmoModel(config)
    if model.num_parameters() > _MAX_PARAMETERS:
        raise InputError(f"{options_path} describes a model that is too large: {model.num_parameters():,} parameters.")
    empty_state = model.state_dict()
    shapes = {dataset.name: tuple(dataset.from_state(empty_state).shape) for dataset in _datasets(config)}
    arrays = _read_weights(weights_path, shapes)
    state = {key: torch.zeros(value.shape) for key, value in empty_state.items()}
    for dataset in _datasets(config):
        _copy_to_state(dataset, arrays.pop(dataset.name), state)
    model.load_state_dict(state, assign=True)
    return model.eval(), tokenizer


def _copy_to_state(dataset: _Dataset, array: Tensor, state: dict[str, Tensor]) -> None:
    """Undo `dataset.make`, and copy the results into our tensors."""
    if dataset.name == _CHARACTER_EMBEDDINGS:
        _without_padding_row(state[dataset.keys[0]]).copy_(array)
        return
    if array.dim() > 1:
        array = array.flatten(0, -2).T  # (out, in)
    for key, part in zip(dataset.keys, array.chunk(len(dataset.keys), -1), strict=True):
        state[key].copy_(part)


def _export(model: PreTrainedModel, tokenizer: TokenizersBackend, path: Path) -> dict[str, str]:
    """Write the weights to `path`, and return the text of the options file under its suffix."""
    config = model.config
    if not isinstance(config, ElmoConfig):
        raise InputError(f"Only an ELMo model can be written as elmo-hdf5, and this is {config.model_type}.")
    state = model.base_model.state_dict()
    arrays = ((dataset.name, dataset.from_state(state).cpu().numpy()) for dataset in _datasets(config))
    write_hdf5(arrays, path)
    options = {
        "lstm": {
            "dim": config.lstm_size,
            "projection_dim": config.hidden_size // 2,
            "n_layers": config.num_hidden_layers,
            "cell_clip": config.cell_clip,
            "proj_clip": config.projection_clip,
            "use_skip_connections": config.skip_connections,
        },
        "char_cnn": {
            "activation": config.activation,
            "embedding": {"dim": config.character_size},
            "filters": config.filters,
            "n_highway": config.highways,
            "max_characters_per_token": config.max_characters,
            "n_characters": CHARACTERS,
        },
    }
    return {".options.json": json.dumps(options, indent=1)}


EXPORTS = {"elmo-hdf5": _export}

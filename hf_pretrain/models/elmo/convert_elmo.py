"""The original `options.json` and `weights.hdf5`, in and out."""

import io
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import PreTrainedModel, TokenizersBackend

from ..._files import check_expansion, open_bytes, read_lines
from ...data.vocabulary import vocabulary_settings
from ...data.writing import write_hdf5
from ...errors import InputError
from .configuration_elmo import ElmoConfig
from .modeling_elmo import ElmoModel
from .tokenization_elmo import ElmoTokenizer

# Far above any published model, and checked before anything is built.
_MOST_LAYERS, _MOST_PARAMETERS = 64, 1 << 31

# A dataset's name, our tensors that it holds, and how to make it from them.
Entry = tuple[str, list[str], Callable[..., Tensor]]


def _layout(config: ElmoConfig) -> Iterator[Entry]:
    """The original stores matrices as (in, out), and has no row for the padding character."""

    def linear(matrix: str, bias: str, ours: str, shape: tuple[int, ...] | None = None) -> Iterator[Entry]:
        yield matrix, [f"token_encoder.{ours}.weight"], lambda weight: weight.T.reshape(shape or weight.T.shape)
        yield bias, [f"token_encoder.{ours}.bias"], lambda values: values

    yield "char_embed", ["token_encoder.characters.weight"], lambda matrix: matrix[1:]
    for index, (width, count) in enumerate(config.filters):
        yield from linear(
            f"CNN/W_cnn_{index}",
            f"CNN/b_cnn_{index}",
            f"convolutions.{index}",
            (1, width, config.character_size, count),
        )
    for index in range(config.highways):
        for theirs, ours in (("carry", "gate"), ("transform", "transform")):
            yield from linear(
                f"CNN_high_{index}/W_{theirs}", f"CNN_high_{index}/b_{theirs}", f"highways.{index}.{ours}"
            )
    if sum(count for _, count in config.filters) != config.hidden_size // 2:
        yield from linear("CNN_proj/W_proj", "CNN_proj/b_proj", "projection")
    for side in range(2):
        for layer in range(config.num_hidden_layers):
            # TensorFlow wraps its cells only if there are several.
            stack = f"MultiRNNCell/Cell{layer}/" if config.num_hidden_layers > 1 else ""
            theirs, ours = f"RNN_{side}/RNN/{stack}LSTMCell", f"layers.{layer}.directions.{side}"
            yield (
                f"{theirs}/W_0",
                [f"{ours}.input.weight", f"{ours}.recurrent.weight"],
                lambda *both: torch.cat(both, 1).T,
            )
            yield f"{theirs}/B", [f"{ours}.input.bias"], lambda values: values
            yield f"{theirs}/W_P_0", [f"{ours}.projection.weight"], lambda weight: weight.T


def _is_hdf5(path: Path) -> bool:
    if not path.is_file():
        return False
    with open_bytes(path) as file:
        return file.read(4) == b"\x89HDF"


def recognizes(paths: Sequence[Path]) -> bool:
    return len(paths) == 2 and sum(map(_is_hdf5, paths)) == 1


def _read_options(path: Path, **vocabulary: Any) -> ElmoConfig:
    try:
        options = json.loads("".join(read_lines(path)))
        if "char_cnn" not in options:
            raise ValueError("it has no char_cnn, and models that read whole words are not supported")
        if not options.get("bidirectional", True):
            raise ValueError("bidirectional is false, and one-direction models are not supported")
        lstm, cnn = options["lstm"], options["char_cnn"]
        if cnn.get("n_characters", 262) not in (261, 262):
            raise ValueError(f"n_characters is {cnn['n_characters']}, and only UTF-8 bytes (261 or 262) are supported")
        if lstm["dim"] <= lstm["projection_dim"]:
            raise ValueError("dim is not above projection_dim, and LSTMs without a projection are not supported")
        config = ElmoConfig(
            hidden_size=2 * int(lstm["projection_dim"]),
            lstm_size=int(lstm["dim"]),
            num_hidden_layers=int(lstm.get("n_layers", 1)),
            cell_clip=lstm.get("cell_clip") and float(lstm["cell_clip"]),
            projection_clip=lstm.get("proj_clip") and float(lstm["proj_clip"]),
            skip_connections=bool(lstm.get("use_skip_connections")),
            max_characters=int(cnn["max_characters_per_token"]),
            character_size=int(cnn["embedding"]["dim"]),
            filters=[[int(width), int(count)] for width, count in cnn["filters"]],
            activation=cnn["activation"],
            highways=int(cnn.get("n_highway") or 0),
            has_softmax=False,
            **vocabulary,
        )
        counts = (config.num_hidden_layers, config.highways, len(config.filters), config.max_characters / 64)
        widths = (config.lstm_size, config.character_size, sum(count for _, count in config.filters))
        if max(counts) > _MOST_LAYERS or max(widths) > 1 << 17:
            raise ValueError("its sizes are beyond the supported limits")
        return config
    except KeyError as error:
        raise InputError(
            f"{path}: the option {error} is missing. Give the options.json that came with the weights."
        ) from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as ELMo's options: {error}") from None


def _read_weights(path: Path, shapes: dict[str, tuple[int, ...]]) -> dict[str, Tensor]:
    import h5py

    with open_bytes(path) as file:
        content = io.BytesIO(file.read())
    try:
        with h5py.File(content) as weights:
            names: list[str] = []
            weights.visit(names.append)
            found = {name: weights[name] for name in names if isinstance(weights[name], h5py.Dataset)}
            if odd := sorted(found.keys() ^ shapes.keys()):
                what = "has an unexpected tensor" if odd[0] in found else "lacks the tensor"
                raise InputError(f"{path} {what} {odd[0]}. Are these the options of these weights?")
            for name, data in found.items():
                if data.shape != shapes[name] or data.external or data.is_virtual:
                    raise InputError(f"{path}: {name} has the shape {data.shape}, but the options need {shapes[name]}.")
            check_expansion(path, 4 * sum(data.size for data in found.values()))
            return {name: torch.from_numpy(np.asarray(data, np.float32)) for name, data in found.items()}
    except OSError as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Copy it again.") from None


def convert(paths: Sequence[Path]) -> tuple[ElmoModel, ElmoTokenizer]:
    options_path, weights_path = sorted(paths, key=_is_hdf5)
    tokenizer = ElmoTokenizer.for_imported_weights()
    config = _read_options(options_path, **vocabulary_settings(tokenizer))
    tokenizer.match(config)
    with torch.device("meta"):
        model = ElmoModel(config)
    if model.num_parameters() > _MOST_PARAMETERS:
        raise InputError(f"{options_path} describes a model that is too large: {model.num_parameters():,} parameters.")
    empty = model.state_dict()
    shapes = {name: tuple(make(*map(empty.__getitem__, ours)).shape) for name, ours, make in _layout(config)}
    weights = _read_weights(weights_path, shapes)
    state = {name: torch.zeros(value.shape) for name, value in empty.items()}
    for name, ours, _ in _layout(config):
        values = weights.pop(name)
        if name == "char_embed":
            state[ours[0]][1:] = values
            continue
        matrix = values if values.dim() == 1 else values.flatten(0, -2).T
        for key, part in zip(ours, matrix.chunk(len(ours), -1), strict=True):
            state[key].copy_(part)
    model.load_state_dict(state, assign=True)
    return model.eval(), tokenizer


def _export(model: PreTrainedModel, tokenizer: TokenizersBackend, path: Path) -> dict[str, str]:
    config = model.config
    if not isinstance(config, ElmoConfig):
        raise InputError(f"Only an ELMo model can be written as elmo-hdf5, and this is {config.model_type}.")
    state = model.base_model.state_dict()
    write_hdf5(
        ((name, make(*map(state.__getitem__, ours)).cpu().numpy()) for name, ours, make in _layout(config)), path
    )
    lstm: dict[str, Any] = {
        "dim": config.lstm_size,
        "projection_dim": config.hidden_size // 2,
        "n_layers": config.num_hidden_layers,
    }
    lstm |= {
        "cell_clip": config.cell_clip,
        "proj_clip": config.projection_clip,
        "use_skip_connections": config.skip_connections,
    }
    cnn: dict[str, Any] = {
        "activation": config.activation,
        "embedding": {"dim": config.character_size},
        "filters": config.filters,
    }
    cnn |= {"n_highway": config.highways, "max_characters_per_token": config.max_characters, "n_characters": 262}
    return {".options.json": json.dumps({"lstm": lstm, "char_cnn": cnn}, indent=1)}


EXPORTS = {"elmo-hdf5": _export}

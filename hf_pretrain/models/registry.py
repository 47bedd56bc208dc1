"""The methods by name. Importing this registers the built-in ones."""

import logging
import sys
from importlib import import_module
from pathlib import Path

from transformers import PreTrainedConfig, PreTrainedModel

from ..auto.planning import AUTO
from ..base.modeling_base import EncoderPreTrainedModel
from ..errors import InputError
from ..hub.cards import CardFacts, is_default_card
from ..hub.loading import ModelName, load_config
from ..hub.registration import METHOD_NAMES, register_classes
from ..layers.linear import Linear
from ..layers.onednn import OneDnnProducts
from ..serving.int8_layers import register_with_torch
from ..tasks.base import TASKS
from ..training.method import Method
from ..training.request import Start
from ..training.settings import SIZES
from . import BUILT_IN
from .pretrained.tagger_pretrained import TAGGER_CLASSES
from .pretrained.training_pretrained import BERT, PRETRAINED

logger = logging.getLogger(__name__)

METHODS: dict[str, Method] = {}
_FIRST_NAMES = ("word2vec", "lm-lstm", "sa-lstm", "elmo", "ulmfit", "gpt", "cvt")
LATER_NAMES = {method.name: method for method in (AUTO, BERT)}
METHOD_NAMES.update(LATER_NAMES)


def register_method(method: Method) -> None:
    """Make a method known to the Auto classes and to every command of this process.

    Args:
        method: The method. docs/architecture.md shows how to write one.

    Examples:
        ```python
        hf_pretrain.register_method(MY_METHOD)
        ```
    """
    if not isinstance(method, Method):
        raise InputError(f"register_method takes an hf_pretrain.Method, not {method!r:.60}. See docs/architecture.md.")
    if METHODS.get(method.name, method).config_class.model_type != method.config_class.model_type:
        raise InputError(f"There is already a method called {method.name!r}. Give yours another name.")
    if method.presets.keys() != set(SIZES):
        raise InputError(f"{method.name} needs a preset for each of {', '.join(SIZES)}. They may be the same.")
    METHOD_NAMES.add(method.name)
    register_classes(method.config_class, method.tokenizer_class, method.models)
    METHODS[method.name] = method


def register_pipelines() -> None:
    """Apart from `register_method`, since the commands have no use for pipelines and they are slow to import."""
    from transformers.pipelines import PIPELINE_REGISTRY

    for method in METHODS.values():
        for task in (TASKS[name] for name in method.tasks if TASKS[name].pipeline_name):
            model = method.models[task.head]
            pipelines = import_module(model.__module__.replace(".modeling_", ".pipelines_"))
            PIPELINE_REGISTRY.register_pipeline(
                task.pipeline_name, getattr(pipelines, model.pipeline_class), model, type="text"
            )


def register_lora_targets() -> None:
    """The pipelines have already imported peft, if it is installed."""
    if (peft := sys.modules.get("peft")) is not None:
        for method in (method for method in METHODS.values() if method.lora_targets):
            targets = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
            targets[method.config_class.model_type] = list(method.lora_targets)


def method_of(config: PreTrainedConfig) -> Method:
    return max((PRETRAINED, *METHODS.values()), key=lambda method: method.affinity(config))


def is_later_name(name: str) -> bool:
    """Programs may have had a folder or a recipe step of this name before it had a meaning here."""
    return name in LATER_NAMES or (name in BUILT_IN and name not in _FIRST_NAMES)


def folder_wins(name: str) -> bool:
    return is_later_name(name) and Path(name, "config.json").exists()


def named_method(name: str) -> Method | None:
    return None if folder_wins(name) else METHODS.get(name)


def find_start(name: ModelName) -> Start:
    # A string that is a method's name means the method, as `./word2vec` or a Path means the folder.
    if isinstance(name, str) and name in METHODS | LATER_NAMES:
        if not folder_wins(name):
            if Path(name, "config.json").exists():
                logger.warning(f"Starting {name} from random weights. For the folder of that name, write ./{name}.")
            return Start(name, (LATER_NAMES | METHODS)[name])
        logger.warning(f"Starting from the folder {name}. For the method of that name, rename the folder.")
    config = load_config(name)
    return Start(str(name), method_of(config), config)


def _write_default_card(model: PreTrainedModel, folder: Path, repo_id: str | None) -> None:
    if is_default_card(path := folder / "README.md"):
        path.write_text(method_of(model.config).render_card(model, repo_id or folder, CardFacts()), "utf-8")


EncoderPreTrainedModel.card_writer = _write_default_card
Linear.products = OneDnnProducts()
register_with_torch()
for _folder in dict.fromkeys(BUILT_IN.values()):
    for _method in import_module(f".{_folder}.training_{_folder}", __package__).METHODS:
        register_method(_method)
register_classes(*TAGGER_CLASSES)
_FAMILIES = [TAGGER_CLASSES, *((one.config_class, one.tokenizer_class, one.models) for one in METHODS.values())]
CLASSES: dict[str, type] = {}
for _config, _tokenizer, _models in _FAMILIES:
    CLASSES |= {cls.__name__: cls for cls in (_config, _tokenizer, *_models.values())}

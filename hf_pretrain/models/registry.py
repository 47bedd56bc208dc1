"""The methods by name. Importing this registers the built-in ones."""

import logging
import sys
from importlib import import_module
from pathlib import Path

from transformers import PreTrainedConfig, PreTrainedModel

from ..base.modeling_base import EncoderPreTrainedModel
from ..errors import InputError
from ..hub.cards import CardFacts, is_default_card
from ..hub.loading import ModelName, load_config
from ..hub.registration import METHOD_NAMES, ModelClasses, register_classes
from ..layers.linear import Linear
from ..layers.onednn import OneDnnProducts
from ..serving import int8_layers  # noqa: F401 (It lets torch's `quantize_dynamic` see our layers.)
from ..tasks.base import TASKS
from ..training.method import Method
from ..training.request import ModelSource
from ..training.settings import SIZES
from . import BUILT_IN, OTHER_NAMES
from .pretrained.building_sentence import SENTENCE_CLASSES
from .pretrained.tagger_pretrained import TAGGER_CLASSES
from .pretrained.training_pretrained import BERT, PRETRAINED

logger = logging.getLogger(__name__)

METHODS: dict[str, Method] = {}
# Programs have always had these as methods. They may have had a folder with any other name before it was a method's.
_NAMES_THAT_WIN_OVER_FOLDERS = ("word2vec", "lm-lstm", "sa-lstm", "elmo", "ulmfit", "gpt", "cvt")
CLASSES: dict[str, type] = {}  # The built-in configs, tokenizers and models, by name.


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
    namesake = METHODS.get(method.name)
    if namesake is not None and namesake.config_class.model_type != method.config_class.model_type:
        raise InputError(f"There is already a method called {method.name!r}. Give yours another name.")
    if method.presets.keys() != set(SIZES):
        raise InputError(f"{method.name} needs a preset for each of {', '.join(SIZES)}. They may be the same.")
    METHOD_NAMES.add(method.name)
    register_classes(method.config_class, method.tokenizer_class, method.models)
    METHODS[method.name] = method


def register_pipelines() -> None:
    """Register the pipelines that transformers lacks. The commands skip this, since pipelines are slow to import."""
    from transformers.pipelines import PIPELINE_REGISTRY

    for method in METHODS.values():
        for task_name in method.tasks:
            task = TASKS[task_name]
            if task.pipeline_name is None:
                continue
            model_class = method.models[task.head]
            pipelines = import_module(model_class.__module__.replace(".modeling_", ".pipelines_"))
            pipeline_class = getattr(pipelines, model_class.pipeline_class)
            PIPELINE_REGISTRY.register_pipeline(task.pipeline_name, pipeline_class, model_class, type="text")


def register_lora_targets() -> None:
    """Tell peft which modules to adapt. The pipelines have already imported it, if it is installed."""
    peft = sys.modules.get("peft")
    if peft is None:
        return
    targets = peft.utils.TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING
    for method in METHODS.values():
        if method.lora_targets:
            targets[method.config_class.model_type] = list(method.lora_targets)


def method_of(config: PreTrainedConfig) -> Method:
    """Return the method that a checkpoint belongs to."""
    return max((PRETRAINED, *METHODS.values()), key=lambda method: method.affinity(config))


def method_of_untrained(config: PreTrainedConfig) -> Method:
    """Return the method of a model with random weights. Such a BERT needs other settings than one from the Hub."""
    if type(config) is BERT.config_class:
        return BERT
    return method_of(config)


def is_later_name(name: str) -> bool:
    """Return whether programs may have had a folder or a recipe step of this name before it had a meaning here."""
    return name in (*BUILT_IN, *OTHER_NAMES) and name not in _NAMES_THAT_WIN_OVER_FOLDERS


def _is_model_folder(name: str) -> bool:
    return Path(name, "config.json").exists()


def is_shadowed_by_folder(name: str) -> bool:
    """Return whether a model folder takes the place of the method with this name."""
    return is_later_name(name) and _is_model_folder(name)


def named_method(name: str) -> Method | None:
    """Return the registered method that `name` stands for, if any."""
    if is_shadowed_by_folder(name):
        return None
    return METHODS.get(name)


def methods_by_name() -> dict[str, Method]:
    """Return every method that can start from random weights."""
    return {BERT.name: BERT, **METHODS}


def find_source(name: ModelName) -> ModelSource:
    """Return a new model if `name` is a method's, and otherwise the saved one. `./word2vec` or a Path is a folder."""
    if isinstance(name, str):
        method = methods_by_name().get(name)
        if is_shadowed_by_folder(name):
            logger.warning(f"Starting from the folder {name}. For the method of that name, rename the folder.")
        elif method is not None:
            if _is_model_folder(name):
                logger.warning(f"Starting {name} from random weights. For the folder of that name, write ./{name}.")
            return ModelSource(name, method)
    config = load_config(name)
    return ModelSource(str(name), method_of(config), config)


def _write_default_card(model: PreTrainedModel, folder: Path, repo_id: str | None) -> None:
    path = folder / "README.md"
    if is_default_card(path):
        card = method_of(model.config).render_card(model, repo_id or folder, CardFacts())
        path.write_text(card, "utf-8")


def _name_classes(config_class: type, tokenizer_class: type, models: ModelClasses) -> None:
    for cls in (config_class, tokenizer_class, *models.values()):
        CLASSES[cls.__name__] = cls


def _register_built_in() -> None:
    EncoderPreTrainedModel.card_writer = _write_default_card
    Linear.products = OneDnnProducts()
    METHOD_NAMES.update(OTHER_NAMES)
    for folder in dict.fromkeys(BUILT_IN.values()):
        for method in import_module(f".{folder}.training_{folder}", __package__).METHODS:
            register_method(method)
            _name_classes(method.config_class, method.tokenizer_class, method.models)
    for classes in (TAGGER_CLASSES, SENTENCE_CLASSES):
        register_classes(*classes)
        _name_classes(*classes)


_register_built_in()

"""`export --format onnx`: a folder that runs without torch."""

import logging
import shutil
from importlib.util import find_spec
from pathlib import Path

import torch

from ..errors import InputError
from ..hub.loading import ALL_MODEL_FILES, ModelName, load_config, load_model, model_files
from ..runs.folder import Layout, RunFolder
from ..serving.int8 import quantize_for_export
from ..serving.onnx_check import Reference
from ..serving.onnx_folder import FILES, OPTIONAL_FILES, exported_task, settings_of, write_folder, write_word_bag
from ..serving.runtime.graph import import_onnxruntime
from ..tasks.base import encoder_for
from ..tasks.lookup import trained_task
from .embedding import without_head

logger = logging.getLogger(__name__)

_LAYOUT = Layout(
    results=FILES,
    log="predictor.json",
    record=".exporting/run.json",
    progress="nothing",
    others=OPTIONAL_FILES,
    stale=OPTIONAL_FILES,
)
_EXPORT_PACKAGES = ("onnxruntime", "onnxscript")
_OLDEST_TORCH = "2.10"


def export_onnx(name: ModelName, out: Path, is_quantized: bool, overwrite: bool) -> Path:
    """Export a model to the folder `out`, if the result agrees with torch, and return that folder."""
    has_packages = all(find_spec(package) for package in _EXPORT_PACKAGES)
    if not has_packages or torch.__version__ < _OLDEST_TORCH:
        raise InputError('ONNX export needs some more packages. Run: pip install "hf-pretrain[onnx]"')
    import_onnxruntime()  # This comes before the exporter's own import, which would leave the telemetry on.
    task = trained_task(load_config(name))
    exported_task(task)  # This refuses a task that cannot be exported, before anything is written.
    if (out.expanduser() / "config.json").exists():
        raise InputError(f"{out} holds a model, whose tokenizer would be replaced. Choose another --out.")
    input_files = model_files(name, ALL_MODEL_FILES)
    with RunFolder(out, {}, input_files, resume=False, overwrite=overwrite, layout=_LAYOUT) as run_folder:
        model, tokenizer = load_model(name, "cpu")
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"{name} has a tokenizer in Python, which `tokenizers` alone cannot run. Use `predict`.")
        encoder = encoder_for(model, tokenizer)
        if task is None:
            model = without_head(model)
        settings = settings_of(model, encoder, task)
        reference = Reference(model, encoder, task)

        def write(folder: Path) -> None:
            if settings["word_bag"]:
                write_word_bag(model, folder / "word_bag.npz", is_quantized)
            if is_quantized:
                quantize_for_export(model)
            write_folder(model, encoder, task, settings, folder)
            _check_and_report(folder, reference, is_quantized)

        try:
            return run_folder.publish(write)
        finally:
            shutil.rmtree(run_folder.work, ignore_errors=True)  # Nothing there is worth resuming.


def _check_and_report(folder: Path, reference: Reference, is_quantized: bool) -> None:
    """Say how far the folder's outputs are from those of the float32 model, or refuse it if that is too far."""
    difference = reference.check(folder, is_quantized)
    measure = "on average" if is_quantized else "at most"
    logger.info(
        f"On {len(reference.examples)} test texts, the exported model differs from torch by {difference:.1g} {measure}."
    )

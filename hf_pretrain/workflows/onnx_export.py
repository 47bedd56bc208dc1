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

logger = logging.getLogger(__name__)

_LAYOUT = Layout(FILES, "predictor.json", ".exporting/run.json", "nothing", OPTIONAL_FILES, OPTIONAL_FILES)


def export_onnx(name: ModelName, out: Path, is_quantized: bool, overwrite: bool) -> Path:
    if not all(map(find_spec, ("onnxruntime", "onnxscript"))) or torch.__version__ < "2.10":
        raise InputError('ONNX export needs some more packages. Run: pip install "hf-pretrain[onnx]"')
    import_onnxruntime()  # Before the exporter can, which would leave its telemetry on.
    exported_task(task := trained_task(load_config(name)))
    if (out.expanduser() / "config.json").exists():
        raise InputError(f"{out} holds a model, whose tokenizer would be replaced. Choose another --out.")
    with RunFolder(out, {}, model_files(name, ALL_MODEL_FILES), False, overwrite, _LAYOUT) as run_folder:
        model, tokenizer = load_model(name, "cpu")
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"{name} has a tokenizer in Python, which `tokenizers` alone cannot run. Use `predict`.")
        encoder = encoder_for(model, tokenizer)
        if task is None:
            model = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
        settings, reference = settings_of(model, encoder, task), Reference(model, encoder, task)

        def write(folder: Path) -> None:
            if settings["word_bag"]:
                write_word_bag(model, folder / "word_bag.npz", is_quantized)
            write_folder(quantize_for_export(model) if is_quantized else model, encoder, task, settings, folder)
            difference, how = reference.check(folder, is_quantized), "on average" if is_quantized else "at most"
            logger.info(
                f"On {len(reference.examples)} test texts, the exported model differs from torch by {difference:.1g} "
                f"{how}."
            )

        try:
            return run_folder.publish(write)
        finally:
            shutil.rmtree(run_folder.work, ignore_errors=True)  # Nothing there is worth resuming.

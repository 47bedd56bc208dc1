"""ELMo beside AllenNLP's own modules, with the same random weights at both published sizes.

    pip install --no-deps --target allennlp-only allennlp==2.10.1
    python benchmarks/elmo.py --allennlp allennlp-only --data en_ewt-ud-dev.conllu

Both sides start from lists of words and end with all three layers of every sentence.
"""

import argparse
import importlib
import sys
import tempfile
import time
import types
from pathlib import Path
from unittest.mock import MagicMock

import torch

import hf_pretrain
from hf_pretrain.cli.main import keep_freed_memory
from hf_pretrain.data.examples import read_inputs
from hf_pretrain.data.records import Columns
from hf_pretrain.layers.linear import linear
from hf_pretrain.workflows.embedding import stream_vectors

SIZES = {"small": {"hidden_size": 256, "lstm_size": 1024, "highways": 1}, "original": {}}
UNUSED = "common common.checks common.file_utils common.util data.instance data.tokenizers data.tokenizers.token_class"
UNUSED += " data.vocabulary data.batch data.fields data.token_indexers.token_indexer"


def import_allennlp(folder: Path):
    """Its ELMo modules as they are, without the rest of a package that no longer installs."""
    for name in ("", ".modules", ".nn", ".data", ".data.token_indexers"):
        package = sys.modules[f"allennlp{name}"] = types.ModuleType(f"allennlp{name}")
        package.__path__ = [str(folder / f"allennlp{name}".replace(".", "/"))]
    base = type("Base", (), {"register": staticmethod(lambda *args, **kwargs: lambda cls: cls)})
    blank = MagicMock(FromParams=object, Registrable=base, TokenIndexer=base, cached_path=str)
    sys.modules.update({f"allennlp.{name}": blank for name in UNUSED.split()})
    return importlib.import_module("allennlp.modules.elmo")


def their_vectors(elmo, model, sentences: list[list[str]]) -> list[torch.Tensor]:
    mapper, results = elmo.ELMoCharacterMapper(), []
    for start in range(0, len(sentences), 32):
        batch = sentences[start : start + 32]
        ids = [torch.tensor([mapper.convert_word_to_char_ids(word) for word in words]) for words in batch]
        model._elmo_lstm.reset_states()
        layers = torch.stack(model(torch.nn.utils.rnn.pad_sequence(ids, batch_first=True))["activations"], 1)
        results += [row[:, 1 : 1 + len(words)].clone() for row, words in zip(layers, batch, strict=True)]
    return results


def timed(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def peak_flops() -> float:
    left, right = torch.randn(2, 2048, 2048)
    products = (torch.nn.functional.linear, linear) * 5
    return 2 * 2048**3 / min(timed(product, left, right)[1] for product in products)


def needed_flops(model, sentences: list[list[str]]) -> float:
    """Of the LSTMs on every word and marker, and of the dense token layers on each distinct word."""
    encoder = model.token_encoder
    dense = sum(weight.numel() for part in (encoder.highways, encoder.projection) for weight in part.parameters())
    recurrent = sum(weight.numel() for weight in model.layers.parameters())
    distinct = len({word for words in sentences for word in words})
    return 2 * (recurrent * sum(len(words) + 2 for words in sentences) + dense * distinct)


@torch.no_grad()
def compare(elmo, size: str, sentences: list[list[str]], folder: Path) -> None:
    tokenizer = hf_pretrain.ElmoTokenizer.for_imported_weights()
    ours = hf_pretrain.ElmoModel(hf_pretrain.ElmoConfig(vocab_size=len(tokenizer), **SIZES[size])).eval()
    for part in (ours, tokenizer):
        part.save_pretrained(folder / size)
    weights = hf_pretrain.export(folder / size, "elmo-hdf5", folder / f"{size}.hdf5")
    theirs = elmo._ElmoBiLm(str(weights.with_suffix(".options.json")), str(weights)).eval()

    examples = [{"tokens": words} for words in sentences]
    found, seconds = timed(list, stream_vectors(ours, tokenizer, examples, "all", by_word=True))
    expected, in_order = timed(their_vectors, elmo, theirs, sentences)
    by_length = timed(their_vectors, elmo, theirs, sorted(sentences, key=len))[1]
    error = max(float(abs(one.vectors - other.numpy()).max()) for one, other in zip(found, expected, strict=True))
    words, peak = sum(map(len, sentences)), peak_flops()
    print(f"{size}: {words:,} words, largest difference {error:.1e}")
    print(f"  ours {words / seconds:,.0f} words/s, {needed_flops(ours, sentences) / seconds / peak:.0%}", end=" ")
    print(f"of the matrix-multiply peak of {peak / 1e9:.0f} GFLOP/s")
    for name, other in (("in file order", in_order), ("sorted by length", by_length)):
        print(f"  AllenNLP {name}: {words / other:,.0f} words/s; ours is {other / seconds:.1f}x", flush=True)
    rounded, seconds = timed(list, stream_vectors(hf_pretrain.quantize(ours), tokenizer, examples, "all", by_word=True))
    both = (torch.cat([torch.from_numpy(one.vectors) for one in vectors], 1) for vectors in (found, rounded))
    cosines = torch.cosine_similarity(*both, dim=2).mean(1)
    print(f"  int8 {words / seconds:,.0f} words/s: {in_order / seconds:.1f}x and {by_length / seconds:.1f}x;", end=" ")
    print(f"mean cosine to float32 {cosines.mean():.4f}, and {cosines.min():.4f} in the worst layer", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--allennlp", type=Path, required=True, help="the folder that holds the allennlp package")
    parser.add_argument("--data", required=True)
    parser.add_argument("--sentences", type=int, help="only the first so many")
    parser.add_argument("--sizes", nargs="+", default=list(SIZES), choices=SIZES)
    args = parser.parse_args()
    keep_freed_memory()  # As the command line does; both sides get it.
    elmo = import_allennlp(args.allennlp)
    sentences = [example["tokens"] for example in read_inputs(args.data, Columns(), True)][: args.sentences]
    with tempfile.TemporaryDirectory() as folder:
        for size in args.sizes:
            compare(elmo, size, sentences, Path(folder))


if __name__ == "__main__":
    main()

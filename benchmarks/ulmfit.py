"""ULMFiT's language model beside fastai's, at the `small` size, on the same token ids. Needs `pip install fastai`.

    python benchmarks/ulmfit.py --train wiki.train.txt --validation wiki.valid.txt

1. Tokens per second with the same loss: full softmax, the same dropouts, AR and TAR.
2. Time to the same validation perplexity: fastai trains for --steps; then `pretrain`, with its `small` defaults and
   five epochs of word vectors included, is given ever more steps until it does at least as well.
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import torch
from fastai.text.all import (
    AWD_LSTM,
    DataLoaders,
    LMDataLoader,
    awd_lstm_lm_config,
    language_model_learner,
)
from torch.nn import functional as F
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, Trainer, TrainingArguments, default_data_collator

import hf_pretrain
from hf_pretrain.callbacks.carried_state import CarryStateCallback
from hf_pretrain.data.examples import read_texts
from hf_pretrain.data.records import Columns
from hf_pretrain.data.streams import TextStream
from hf_pretrain.models.ulmfit.training_ulmfit import ULMFIT

MODEL, PRETRAIN = ULMFIT.presets["small"].model, ULMFIT.presets["small"].pretraining
ROWS, LENGTH = PRETRAIN["per_device_train_batch_size"], PRETRAIN["sequence_length"]
SHAPE = {name: MODEL[name] for name in ("hidden_size", "lstm_size", "num_hidden_layers")}


def train_fastai(corpus, tokenizer, steps: int, rate: float, folder: Path):
    """The model after one cycle of `steps`, and the seconds that it took."""
    batches = DataLoader(TextStream(corpus, ROWS, LENGTH, tokenizer.bos_token_id), ROWS)
    # Exactly the tokens that our rows would see in as many steps.
    ids = torch.cat([batch["input_ids"] for _, batch in zip(range(steps), batches, strict=False)], 1).flatten()
    loaders = [
        LMDataLoader([part], bs=ROWS, seq_len=LENGTH, num_workers=0)
        for part in (torch.cat([ids, ids[:1]]), ids[: 2 * ROWS])
    ]
    data = DataLoaders(*loaders, path=folder, device="cpu")
    data.vocab = tokenizer.words
    config = awd_lstm_lm_config | dict(zip(("emb_sz", "n_hid", "n_layers"), SHAPE.values(), strict=True))
    learner = language_model_learner(
        data, AWD_LSTM, config=config, drop_mult=PRETRAIN["dropout_multiplier"], pretrained=False
    )
    started = time.perf_counter()
    with learner.no_bar(), learner.no_logging():
        learner.fit_one_cycle(1, rate)
    return learner.model, time.perf_counter() - started


@torch.no_grad()
def fastai_perplexity(model, corpus, tokenizer) -> float:
    """Over the same rows as `hf_pretrain.evaluate`."""
    rows, total = min(max(len(corpus) // 5000, 1), 16), 0.0
    model.eval().reset()
    for batch in DataLoader(TextStream(corpus, rows, 32, tokenizer.bos_token_id), rows):
        total += F.cross_entropy(
            model(batch["input_ids"])[0].flatten(0, 1), batch["targets"].flatten(), reduction="sum"
        )
    return math.exp(total / len(corpus))


def train_ours_with_the_same_loss(corpus, tokenizer, steps: int, folder: Path) -> float:
    config = hf_pretrain.UlmfitConfig(
        vocab_size=len(tokenizer), dropout_multiplier=PRETRAIN["dropout_multiplier"], **SHAPE
    )
    arguments = TrainingArguments(
        folder,
        max_steps=steps,
        per_device_train_batch_size=ROWS,
        train_sampling_strategy="sequential",
        save_strategy="no",
        use_cpu=True,
        disable_tqdm=True,
    )
    stream = TextStream(corpus, ROWS, LENGTH, tokenizer.bos_token_id)
    trainer = Trainer(
        hf_pretrain.UlmfitForCausalLM(config),
        arguments,
        lambda rows: default_data_collator(rows) | {"return_logits": False},
        stream,
        callbacks=[CarryStateCallback()],
    )
    return trainer.train().metrics["train_runtime"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--train", required=True)
    parser.add_argument("--validation", required=True)
    parser.add_argument("--steps", type=int, default=160)
    parser.add_argument(
        "--fastai-rate", type=float, default=2e-2, help="the best of 1e-2, 2e-2 and 4e-2 in a short trial"
    )
    parser.add_argument("--vocabulary", type=int, default=20000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def pretrain(steps: int, **settings: object) -> Path:
            settings |= {"max_steps": steps, "max_vocab_size": args.vocabulary}
            return hf_pretrain.pretrain("ulmfit", args.train, folder / str(steps), set=settings)

        tokenizer = AutoTokenizer.from_pretrained(pretrain(0, vector_epochs=0))
        corpus, held_out = (
            hf_pretrain.Corpus.from_texts(read_texts(path, Columns()), tokenizer)
            for path in (args.train, args.validation)
        )
        model, their_seconds = train_fastai(corpus, tokenizer, args.steps, args.fastai_rate, folder)
        theirs = args.steps * ROWS * LENGTH / their_seconds
        ours = 30 * ROWS * LENGTH / train_ours_with_the_same_loss(corpus, tokenizer, 30, folder)
        print(f"same loss, tokens/s: ours {ours:,.0f}, fastai {theirs:,.0f}: {ours / theirs:.2f}x")

        target = fastai_perplexity(model, held_out, tokenizer)
        print(f"fastai: perplexity {target:.1f} after {args.steps} steps in {their_seconds:.0f} s", flush=True)
        for steps in (args.steps * share // 4 for share in (2, 3, 4, 6, 8, 12)):
            started = time.perf_counter()
            trained = pretrain(steps, vector_epochs=5)
            seconds, perplexity = (
                time.perf_counter() - started,
                hf_pretrain.evaluate(trained, args.validation)["perplexity"],
            )
            print(
                f"ours: perplexity {perplexity:.1f} after {steps} steps in {seconds:.0f} s, reading the text included",
                flush=True,
            )
            if perplexity <= target:
                print(f"time to that perplexity: {their_seconds / seconds:.1f}x")
                break


if __name__ == "__main__":
    main()

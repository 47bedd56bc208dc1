"""GPT-1 beside transformers' `OpenAIGPTLMHeadModel`, at the paper's size, with the same random weights.

python benchmarks/gpt.py
"""

import argparse
import copy
import tempfile
import time
from pathlib import Path

import torch
import transformers

import hf_pretrain
from hf_pretrain.cli.main import keep_freed_memory


def seconds(function, *arguments):
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--batch", type=int, nargs=2, default=[2, 512], metavar=("ROWS", "LENGTH"))
    args = parser.parse_args()
    keep_freed_memory()  # As the command line does; both sides get it.
    torch.manual_seed(0)
    theirs = transformers.OpenAIGPTLMHeadModel(transformers.OpenAIGPTConfig()).eval()
    with tempfile.TemporaryDirectory() as name:
        theirs.save_pretrained(name)
        transformers.OpenAIGPTTokenizer({"<unk>": 0, "a": 1}, []).save_pretrained(name)
        ours = hf_pretrain.Gpt1ForCausalLM.from_pretrained(hf_pretrain.convert(name, Path(name, "ours")))
        prompt, batch = torch.randint(40000, (1, 8)), torch.randint(40000, args.batch)

        def generate(model, tokens):
            return model.generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=tokens)

        def train(model):
            model.train()(batch, labels=batch).loss.backward()
            model.zero_grad()

        for model in (ours, theirs):
            generate(model, 2)
        (our_ids, fast), (their_ids, slow) = (seconds(generate, model, args.tokens) for model in (ours, theirs))
        agreement = "the same tokens" if torch.equal(our_ids, their_ids) else "different tokens"
        print(
            f"generating {args.tokens} tokens: ours {fast:.1f} s, theirs {slow:.1f} s: {slow / fast:.1f}x, {agreement}"
        )
        rounded = hf_pretrain.quantize(copy.deepcopy(ours))
        faster = seconds(generate, rounded, args.tokens)[1]
        print(f"the same in int8: ours {faster:.1f} s: {slow / faster:.1f}x", flush=True)
        rounds = [[seconds(train, model)[1] for model in (ours, theirs)] for _ in range(3)]
        fast, slow = map(min, zip(*rounds, strict=True))
        print(f"forward and backward on {args.batch}: ours {fast:.1f} s, theirs {slow:.1f} s: {slow / fast:.2f}x")


if __name__ == "__main__":
    main()

"""Lets an n-gram classifier read an unknown word as the known one that starts most like it.

With no raw text, many words of a new text are misspellings, inflections or compounds of known ones. A classifier on
character n-grams reads those, but ours only looks words up. So the beginnings of its words become words too.
"""

import torch

from ..data.vocabulary import transfer_vocabulary
from ..layers.ngrams import PAIR_SHIFT, NgramScores
from ..training.request import Trained

_SHORTEST_STEM = 4
_LONGEST_WORD = 60  # The tokenizer's pattern is nested as deeply as its longest word.
_MOST_WEIGHTS = 20_000_000  # Each stem has one for every label.


def _words_by_stem(words: list[str]) -> dict[str, str]:
    """Return the shortest word that starts with each stem. A word is its own stem, and no part of a number is one."""
    by_stem: dict[str, str] = {}
    for word in sorted(words, key=len):
        if not _SHORTEST_STEM <= len(word) <= _LONGEST_WORD:
            continue
        by_stem[word] = word
        for length in range(_SHORTEST_STEM, len(word)):
            stem = word[:length]
            if not any(map(str.isdigit, stem)):
                by_stem.setdefault(stem, word)
    return by_stem


def _with_copies(table: NgramScores, new_keys: list[int], old_keys: list[int]) -> NgramScores:
    """Return the table in which each of `new_keys` has the weights of an old one."""
    copied_rows = torch.searchsorted(table.keys, torch.tensor(old_keys))
    keys, order = torch.cat([table.keys, torch.tensor(new_keys)]).sort()
    rows = torch.cat([torch.arange(len(table.keys)), copied_rows])[order]
    grown = NgramScores(len(keys), table.weight.shape[1])
    grown.load_state_dict({"keys": keys, "idf": table.idf[rows], "weight": table.weight[rows]})
    return grown


def with_stems(trained: Trained) -> Trained:
    """Return the classifier with stems, unless its tokenizer already splits words by rules of its own."""
    model, tokenizer = trained
    if tokenizer.has_learnt_words or tokenizer.ascii_pattern is None:
        return trained
    vocabulary = tokenizer.get_vocab()
    keys = model.ngrams.keys
    has_weights = set(keys[keys < 2**PAIR_SHIFT].tolist()) - set(tokenizer.all_special_ids)
    by_stem = _words_by_stem([word for word in tokenizer.words if vocabulary[word] in has_weights])
    new_stems = [stem for stem in by_stem if stem not in vocabulary]
    if not 0 < len(new_stems) * model.config.num_labels <= _MOST_WEIGHTS:
        return trained

    stemming = tokenizer.with_stems(list(by_stem))
    model = transfer_vocabulary(model.cpu(), tokenizer, stemming)
    new_keys = stemming.convert_tokens_to_ids(new_stems)
    model.ngrams = _with_copies(model.ngrams, new_keys, [vocabulary[by_stem[stem]] for stem in new_stems])
    model.config.ngram_count = len(model.ngrams.keys)
    return Trained(model, stemming)

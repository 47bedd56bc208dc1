"""Made-up tickets of three classes, and a tiny encoder that knows which words belong together."""

import random
from itertools import chain

import torch
import transformers

WORDS = {
    "billing": ["invoice", "refund", "charged", "receipt", "price", "deposit"],
    "delivery": ["parcel", "courier", "box", "late", "tracking", "address"],
    "repair": ["brake", "chain", "wheel", "spoke", "gear", "saddle"],
    "chess": ["pawn", "bishop", "rook", "knight", "opening", "checkmate"],
}
CLASSES = ["billing", "delivery", "repair"]
FILLERS = ["my", "the", "was", "today", "again", "please", "help", "hello", "still", "about"]
SIZE = 32


def tickets(count, seed=0, classes=CLASSES):
    """Each has an id, three words of its class among others, and its label."""
    rng = random.Random(seed)
    rows = {}
    while len(rows) < count:
        label = classes[len(rows) % len(classes)]
        words = rng.sample(WORDS[label], 3) + rng.sample(FILLERS, 3)
        text = " ".join(rng.sample(words, len(words)))
        rows[text] = {"id": len(rows), "text": text, "label": label}
    return list(rows.values())


def blanked(rows, kept=0):
    return [row | {"label": row["label"] if number < kept else None} for number, row in enumerate(rows)]


def save_encoder(folder):
    """Its layer changes little, so a text's embedding is about the mean of its words' vectors."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS, *WORDS, *chain(*WORDS.values())]
    transformers.BertTokenizer({word: index for index, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": SIZE, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": SIZE}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(words), **sizes))
    vectors = model.embeddings.word_embeddings.weight.data.normal_()
    for name, members in WORDS.items():
        vectors[[words.index(word) for word in (name, *members)]] += 2 * torch.randn(SIZE)
    model.save_pretrained(folder)
    return folder

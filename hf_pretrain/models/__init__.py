"""A folder for each method: its `configuration_`, `modeling_`, `tokenization_`, `convert_` and `training_` files."""

# Each name's folder, whose `training_` file has it among its `METHODS`. `--help` reads this without importing torch.
BUILT_IN = {
    "word2vec": "word2vec",
    "glove": "glove",
    "lm-lstm": "sequence_lstm",
    "sa-lstm": "sequence_lstm",
    "elmo": "elmo",
    "ulmfit": "ulmfit",
    "gpt": "gpt1",
    "cvt": "cross_view",
}
# `train` also takes these names, which have no model classes of their own.
OTHER_NAMES = ("auto", "bert")

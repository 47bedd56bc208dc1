"""Runs the model in this folder. Install: pip install -r requirements.txt

    from predict import Predictor
    Predictor("this-folder")(["One text.", "Another."])

As a script, it reads a text on each line and writes JSON Lines: python predict.py < texts.txt

To read the code, start at `TextPredictor`. It turns each text into ids, runs the model, and names the outputs.
`Predictor`, at the end, adds what a model needs to tag or spell words. Helpers come before the code that uses them.
"""

from typing import Any

import numpy as np

from ...layers.windows import Windows, special_tokens_around, windows
from .inputs import Tokenized
from .predictor import TextPredictor, main
from .tags import tag_fields
from .word_inputs import WordInputs


class Predictor(TextPredictor):
    """This predictor also runs taggers, and models that read the spelling of words."""

    _inputs_class = WordInputs

    def outputs(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        """Return each input's logits or states. An input that is too long for a tagger is read in windows."""
        layouts = [self._window_layout(tokenized) for tokenized in encoded]
        parts = []
        for tokenized, layout in zip(encoded, layouts, strict=True):
            if layout is None:
                parts.append(tokenized)
            else:
                parts += [_tokens_at(tokenized, positions) for positions in layout.positions]

        part_outputs = iter(super().outputs(parts))
        outputs = []
        for layout in layouts:
            if layout is None:
                outputs.append(next(part_outputs))
            else:
                # Each token takes its logits from the window in which it has the most context.
                window_logits = [next(part_outputs) for _ in layout.positions]
                outputs.append(np.stack([window_logits[window][place] for window, place in layout.sources]))
        return outputs

    def _window_layout(self, tokenized: Tokenized) -> Windows | None:
        """Return the overlapping windows in which to read an input, or None if it is read whole."""
        max_length = self.settings["max_length"]
        if self.task != "tagging" or not max_length or len(tokenized.ids) <= max_length:
            return None
        return windows(len(tokenized.ids), max_length, special_tokens_around(tokenized.word_ids))

    def _result(self, example: dict[str, Any], tokenized: Tokenized, output: np.ndarray) -> dict[str, Any]:
        if self.task != "tagging":
            return super()._result(example, tokenized, output)
        result = tag_fields(tokenized, output, self.settings)
        if self._non_word_ids.issuperset(tokenized.ids):
            result["no_known_words"] = True
        if "entities" in result:
            result["text"] = tokenized.text  # The entities' offsets are in this text.
        return result


def _tokens_at(tokenized: Tokenized, positions: list[int]) -> Tokenized:
    """Return the model's inputs for only the tokens at these positions."""
    ids = [tokenized.ids[position] for position in positions]
    other_inputs = {}
    for name, values in tokenized.other_inputs.items():
        other_inputs[name] = [values[position] for position in positions]
    return Tokenized(ids, other_inputs)


if __name__ == "__main__":
    main(Predictor)

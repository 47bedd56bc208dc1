"""Runs the model in this folder. Install: pip install -r requirements.txt

    from predict import Predictor
    Predictor("this-folder")(["One text.", "Another."])

As a script, it reads a text on each line and writes JSON Lines: python predict.py < texts.txt
"""

from itertools import islice
from typing import Any

import numpy as np

from ...layers.windows import special_tokens_around, windows
from .inputs import Tokenized
from .predictor import TextPredictor, main
from .tags import tag_fields
from .word_inputs import WordInputs


class Predictor(TextPredictor):
    """Also runs taggers, and models that read the spelling of words."""

    _inputs_class = WordInputs

    def outputs(self, encoded: list[Tokenized]) -> list[np.ndarray]:
        """What is too long for a tagger is read in windows, whose logits are joined."""
        size, parts, cuts = self.task == "tagging" and self.settings["max_length"], [], []
        for one in encoded:
            cut = (
                windows(len(one.ids), size, special_tokens_around(one.word_ids))
                if 0 < (size or 0) < len(one.ids)
                else None
            )
            for places in cut.positions if cut else ():
                others = {name: [row[at] for at in places] for name, row in one.others.items()}
                parts.append(Tokenized([one.ids[at] for at in places], others))
            parts += [] if cut else [one]
            cuts.append(cut)
        outputs = iter(super().outputs(parts))
        found = ((list(islice(outputs, len(cut.positions) if cut else 1)), cut) for cut in cuts)
        return [np.stack([own[at][place] for at, place in cut.sources]) if cut else own[0] for own, cut in found]

    def _result(self, example: dict[str, Any], encoded: Tokenized, output: np.ndarray) -> dict[str, Any]:
        if self.task != "tagging":
            return super()._result(example, encoded, output)
        result = tag_fields(encoded, output, self.settings)
        if self._not_words.issuperset(encoded.ids):
            result["no_known_words"] = True
        return result | {"text": encoded.text} if "entities" in result else result


if __name__ == "__main__":
    main(Predictor)

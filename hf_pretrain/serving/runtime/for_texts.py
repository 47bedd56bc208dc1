"""Runs the model in this folder. Install: pip install -r requirements.txt

    from predict import Predictor
    Predictor("this-folder")(["One text.", "Another."])

As a script, it reads a text on each line and writes JSON Lines: python predict.py < texts.txt

To read the code, start at `TextPredictor`, near the end. It turns each text into ids, runs the model, and names
the outputs. The helpers that it needs come before it.
"""

from .predictor import TextPredictor, main

Predictor = TextPredictor


if __name__ == "__main__":
    main(Predictor)

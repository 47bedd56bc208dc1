"""What an exported `predict.py` is made of. Nothing that these modules use may need torch or transformers."""

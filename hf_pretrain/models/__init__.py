"""One folder per method, and what they share.

Saved checkpoints carry the configuration, modeling and tokenization files and all that those import. Such files may
import only torch, transformers, tokenizers and NumPy, need unique base names, and use `from .module import name`.
"""

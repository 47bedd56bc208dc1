"""What every checkpoint carries: the bases of configs, models and tokenizers, the task heads, and code bundling.

These files, and a method's configuration, modeling and tokenization files, may import only `base`, `layers`, torch,
transformers, tokenizers and NumPy. They need unique base names, and use `from .module import name`.
"""

"""What checkpoints carry: the bases of configs, models and tokenizers, and the task heads. `bundling` puts it there.

These files, and a method's configuration, modeling and tokenization files, may import only `base`, `layers`, torch,
transformers, tokenizers and NumPy. They are merged into a few files, so at the top level they hold only imports and
definitions, no two of which may share a name, and they use `from .module import name`.
"""

from .bundling import bundle
from .carried_code import CodeSaver

CodeSaver.bundler = bundle

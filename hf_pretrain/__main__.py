"""`python -m hf_pretrain`. `python -m hf_pretrain_cli` is the same command, and starts sooner."""

from .cli.main import main

main()

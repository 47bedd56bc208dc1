"""Starts the `hf-pretrain` command without waiting for torch. `python -m hf_pretrain_cli` does the same.

`import hf_pretrain` registers the models with transformers, which takes seconds that `--help` should not. A module in
the package could only run after that, so this one is outside. Each command registers what it needs when it is called.
"""

import os

_DEFER_REGISTRATION = "HF_PRETRAIN_DEFER_REGISTRATION"


def main() -> None:
    """Run the command line."""
    os.environ[_DEFER_REGISTRATION] = "1"
    try:
        from hf_pretrain.cli.main import main as run_command
    finally:
        del os.environ[_DEFER_REGISTRATION]  # A child process that imports the package must get all of it.
    run_command()


if __name__ == "__main__":
    main()

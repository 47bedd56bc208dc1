"""The `hf-pretrain` command: its subcommands, the setting up of its process, and its exit status."""

import ctypes
import io
import logging
import sys
import warnings

from typer import Typer

from .._progress import is_first_process
from .._signals import exiting_on_sigterm
from .._text import visible
from ..errors import InputError
from . import exchange_commands, inference_commands, options, training_commands
from .calling import leave_launcher
from .printing import MessageHandler
from .repeats import RepeatCheckingCommand

# In the order in which `--help` lists them.
_COMMANDS = (
    training_commands.demo,
    training_commands.pretrain,
    training_commands.train,
    training_commands.distill,
    inference_commands.evaluate,
    inference_commands.predict,
    inference_commands.review,
    inference_commands.embed,
    inference_commands.nearest,
    inference_commands.analogy,
    inference_commands.generate,
    inference_commands.plot,
    exchange_commands.convert,
    exchange_commands.export,
    training_commands.compare,
    training_commands.run,
    exchange_commands.push,
)
# Under a launcher such as torchrun, every process runs these, and only the first one runs the others.
_DISTRIBUTED_COMMANDS = ("pretrain", "train", "run", "predict", "embed")
_USER_ERROR_STATUS = 2

# The numbers by which glibc's `mallopt` knows two of its settings, and the bytes that they are set to.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_FREE_BYTES_KEPT = 1 << 29
_LARGEST_BLOCK_ON_HEAP = 1 << 25

app = Typer(
    help="Pre-train on raw text, fine-tune on a few labels, and share the result.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in _COMMANDS:
    app.command(cls=RepeatCheckingCommand)(_command)


def keep_freed_memory() -> None:
    """Stop glibc from handing large freed blocks back to the system, which every training step would fault in again."""
    if sys.platform != "linux":
        return
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None)
    if mallopt is not None:
        mallopt(_M_TRIM_THRESHOLD, _FREE_BYTES_KEPT)
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK_ON_HEAP)


def _set_up_messages() -> None:
    """Print the package's notices and Python's warnings as plain lines on standard error, from one process only."""
    logger = logging.getLogger("hf_pretrain")
    logger.handlers = [MessageHandler()]
    logger.propagate = False
    logger.setLevel(logging.INFO if is_first_process() else logging.ERROR)
    warnings.showwarning = lambda message, *where: logger.warning(message)


def _flush_output() -> None:
    try:
        sys.stdout.flush()
    except OSError as error:
        sys.stdout = None  # Or Python would try again as it exits.
        if not isinstance(error, BrokenPipeError):
            raise


def _run(arguments: list[str]) -> None:
    with exiting_on_sigterm():
        try:
            app(options.repeat_options(arguments), prog_name="hf-pretrain")
        finally:
            _flush_output()


def _fix_for(error: OSError) -> str:
    """Return a sentence that tells the user what to do about an error of the file system."""
    is_in_temporary_folder = "hf-pretrain-" in str(error.filename) or "temporary directory" in str(error)
    if is_in_temporary_folder:
        return "Make room in the temporary folder, or set TMPDIR to another."
    return "Check the path, its permissions and the free space."


def main() -> None:
    """Run the command that `sys.argv` names. An error that the user can fix gives one line, and no traceback."""
    arguments = sys.argv[1:]
    _set_up_messages()
    is_distributed = bool(arguments) and arguments[0] in _DISTRIBUTED_COMMANDS
    if not is_distributed:
        if not is_first_process():
            return
        leave_launcher()
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", newline="\n")
    try:
        _run(arguments)
    except InputError as error:
        print(f"Error: {visible(str(error))}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)
    except OSError as error:
        if error.errno is None:
            raise
        print(f"Error: {visible(str(error))}. {_fix_for(error)}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)

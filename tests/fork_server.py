"""Runs scripts in forks of one interpreter that has imported the heavy libraries, which saves each five seconds.

A fork imports this package and Hugging Face's libraries for itself, so it can go without the package, or take another
copy of it, and can have its own HF_HOME or HF_ENDPOINT.
"""

import atexit
import json
import os
import re
import runpy
import signal
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from pathlib import Path

PRELOADED = ("numpy", "torch._dynamo", "torch.distributed.tensor", "sklearn.linear_model", "pandas", "numba")
_LIBRARIES = "torch|sympy|numpy|scipy|sklearn|pandas|pyarrow|numba|llvmlite"  # Those, and what they bring.
_READ_AFTER_THE_FORK = re.compile(r"(?i)HF_\w+|\w+_PROXY")
_ENVIRONMENT_BEFORE_THE_TESTS = dict(os.environ)
_one_at_a_time = threading.Lock()


def can_run(arguments, changed_variables):
    """Return whether a fork would behave as a fresh interpreter does, and be quicker."""
    if sys.platform != "linux" or not all(map(_READ_AFTER_THE_FORK.fullmatch, changed_variables)):
        return False
    if arguments[0] == "-c":
        code = arguments[1]
    elif arguments[0].endswith(".py") and Path(arguments[0]).is_absolute():
        code = Path(arguments[0]).read_text("utf-8")
    else:
        return False
    # Code that has a library's name in quotes blocks its import, or asks whether it was imported.
    watches_imports = re.search(rf"""["']({_LIBRARIES})\b""", code)
    is_heavy = re.search("hf_pretrain|transformers", code)
    return bool(is_heavy) and not watches_imports


@cache
def _server():
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": _ENVIRONMENT_BEFORE_THE_TESTS}
    server = subprocess.Popen([sys.executable, __file__], text=True, **options)
    atexit.register(server.communicate)  # The end of its input stops it.
    return server


def run(arguments, cwd, environment, timeout):
    """Return what `subprocess.run` would for Python with these arguments, with the output captured as text."""
    request = {"arguments": arguments, "cwd": os.path.abspath(cwd or "."), "env": environment, "timeout": timeout}
    with _one_at_a_time:
        server = _server()
        try:
            print(json.dumps(request), file=server.stdin, flush=True)
            reply = json.loads(server.stdout.readline())
        except BaseException:
            _server.cache_clear()  # Or the next script would get this one's reply.
            raise
    return subprocess.CompletedProcess(arguments, **reply)


def _read_all(descriptor):
    with open(descriptor, errors="replace") as pipe:
        return pipe.read()


def _serve():
    """Fork for each request, and return the request in the fork. The server itself exits when its input ends."""
    for line in sys.stdin:
        output_reader, output_writer = os.pipe()
        error_reader, error_writer = os.pipe()
        child = os.fork()
        if child == 0:
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
            os.dup2(output_writer, 1)
            os.dup2(error_writer, 2)
            return json.loads(line)
        os.close(output_writer)
        os.close(error_writer)
        with ThreadPoolExecutor(2) as pool:
            output, errors = pool.map(_read_all, (output_reader, error_reader))
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        print(json.dumps({"returncode": status, "stdout": output, "stderr": errors}), flush=True)
    sys.exit()


def _run_script(request):
    signal.alarm(request["timeout"])
    os.chdir(request["cwd"])
    os.environ.clear()
    os.environ.update(request["env"])
    # Forks would otherwise all draw the same numbers.
    import_module("numpy").random.seed()
    import_module("torch").default_generator.seed()
    first, *rest = request["arguments"]
    if first == "-c":
        sys.argv = ["-c", *rest[1:]]
        sys.path[0] = ""
        main = types.ModuleType("__main__")
        sys.modules["__main__"] = main
        exec(rest[0], vars(main))
    else:
        sys.argv = [first, *rest]
        sys.path[0] = os.path.dirname(first)
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    for name in PRELOADED:
        import_module(name)
    import_module("numba").njit(lambda: 0)()  # It loads most of itself when it first compiles.
    assert not {"huggingface_hub", "transformers", "hf_pretrain"} & sys.modules.keys()
    _run_script(_serve())

"""Files past the limits are refused by name, under a cap on memory and on processor time."""

import gzip
import json
import os
import pickle
import sys
import zipfile
from pathlib import Path

import pytest
from toy import python

import hf_pretrain

MEGABYTE = 1 << 20
SPARE_MEMORY = 1500 * MEGABYTE
SPARE_SECONDS = 120
EXPECTED = {
    "bomb.txt.gz": "unpacks to over 200 times",
    "bomb.xlsx": "unpacks to over 200 times",
    "line.txt": "over 134,217,728 characters",
    "deep.jsonl": "nested too deeply",
    "cut.txt.gz": "truncated",
    "absurd.vec": "absurd.vec",
    "options.json": "too large",
    "code.pkl": "carries code",
}
# These are given to `convert`, with the other files that it needs. The rest are given to `pretrain`.
COMPANIONS = {"absurd.vec": [], "options.json": ["weights.hdf5"], "code.pkl": ["code.pkl"]}


class Code:
    """A pickle of this object names a function to call."""

    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_each_is_refused_quickly_in_little_memory(tmp_path):
    write_files(tmp_path)
    messages = json.loads(python(__file__, tmp_path))
    (tmp_path / "line.txt").unlink()  # It is too large to leave behind.
    for name, cause in EXPECTED.items():
        assert name in messages[name]
        assert cause in messages[name]


def write_files(folder):
    """Write each of the `EXPECTED` files, and their companions."""
    blank_lines = (b" " * MEGABYTE + b"\n") * 12
    (folder / "bomb.txt.gz").write_bytes(gzip.compress(blank_lines) * 1000)
    with zipfile.ZipFile(folder / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a", "w") as sheet:
        sheet.writelines([b" " * MEGABYTE] * 260)
    (folder / "line.txt").write_bytes(b"a" * 129 * MEGABYTE)
    (folder / "deep.jsonl").write_text('{"text": ' + "[" * 100_000)
    (folder / "cut.txt.gz").write_bytes(gzip.compress(b"words\n" * 99)[:-9])
    (folder / "absurd.vec").write_text(f"{10**12} 300\na" + " 0.5" * 300)

    lstm = {"dim": 10**5, "projection_dim": 10**4}
    cnn = {"activation": "relu", "embedding": {"dim": 4}, "filters": [[1, 4]], "max_characters_per_token": 50}
    (folder / "options.json").write_text(json.dumps({"lstm": lstm, "char_cnn": cnn}))
    (folder / "weights.hdf5").write_bytes(b"\x89HDF")
    (folder / "code.pkl").write_bytes(pickle.dumps(Code()))


def cap_resources():
    """Allow this process only a little more memory and processor time than it has used so far."""
    import resource

    pages_held = int(Path("/proc/self/statm").read_text().split()[0])
    most_memory = pages_held * resource.getpagesize() + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (most_memory, most_memory))
    most_seconds = int(resource.getrusage(resource.RUSAGE_SELF).ru_utime) + SPARE_SECONDS
    resource.setrlimit(resource.RLIMIT_CPU, (most_seconds, most_seconds))


def print_refusals(folder):
    """Print, as JSON, the message with which each file is refused under the caps."""
    # The first use of these names imports their modules, which must not count against the caps.
    pretrain = hf_pretrain.pretrain
    convert = hf_pretrain.convert
    cap_resources()
    messages = {}
    for name in EXPECTED:
        with pytest.raises(hf_pretrain.InputError) as error:
            if name in COMPANIONS:
                convert([folder / file for file in (name, *COMPANIONS[name])], folder / "out")
            else:
                pretrain("word2vec", folder / name, folder / "out")
        messages[name] = str(error.value)
    print(json.dumps(messages))


if __name__ == "__main__":
    print_refusals(Path(sys.argv[1]))

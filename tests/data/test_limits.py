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


class Code:
    def __reduce__(self):
        return os.getcwd, ()


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_each_is_refused_quickly_in_little_memory(tmp_path):
    (tmp_path / "bomb.txt.gz").write_bytes(gzip.compress((b" " * MEGABYTE + b"\n") * 12) * 1000)
    with zipfile.ZipFile(tmp_path / "bomb.xlsx", "w", zipfile.ZIP_DEFLATED) as archive, archive.open("a", "w") as sheet:
        sheet.writelines([b" " * MEGABYTE] * 260)
    (tmp_path / "line.txt").write_bytes(b"a" * 129 * MEGABYTE)
    (tmp_path / "deep.jsonl").write_text('{"text": ' + "[" * 100_000)
    (tmp_path / "cut.txt.gz").write_bytes(gzip.compress(b"words\n" * 99)[:-9])
    (tmp_path / "absurd.vec").write_text(f"{10**12} 300\na" + " 0.5" * 300)
    cnn = {"activation": "relu", "embedding": {"dim": 4}, "filters": [[1, 4]], "max_characters_per_token": 50}
    (tmp_path / "options.json").write_text(
        json.dumps({"lstm": {"dim": 10**5, "projection_dim": 10**4}, "char_cnn": cnn})
    )
    (tmp_path / "weights.hdf5").write_bytes(b"\x89HDF")
    (tmp_path / "code.pkl").write_bytes(pickle.dumps(Code()))
    messages = json.loads(python(__file__, tmp_path))
    (tmp_path / "line.txt").unlink()
    assert {
        name: text if name in messages[name] and text in messages[name] else messages[name]
        for name, text in EXPECTED.items()
    } == EXPECTED


def try_each(folder):
    import resource

    pretrain, convert, messages = hf_pretrain.pretrain, hf_pretrain.convert, {}
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + 1500 * MEGABYTE,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(resource.getrusage(resource.RUSAGE_SELF).ru_utime) + 120,) * 2)
    companions = {"absurd.vec": [], "options.json": ["weights.hdf5"], "code.pkl": ["code.pkl"]}
    for name in EXPECTED:
        with pytest.raises(hf_pretrain.InputError) as error:
            if name in companions:
                convert([folder / one for one in (name, *companions[name])], folder / "out")
            else:
                pretrain("word2vec", folder / name, folder / "out")
        messages[name] = str(error.value)
    print(json.dumps(messages))


if __name__ == "__main__":
    try_each(Path(sys.argv[1]))

import shutil
import zipfile

from toy import ROOT, python


def test_a_built_wheel_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "hf_pretrain", source / "hf_pretrain", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "installed")
    code = "import hf_pretrain as h; h.pretrain('lm-lstm', ['a b c'], 'model', size='tiny'); print(h.__file__)"
    assert python("-c", code, cwd=tmp_path, PYTHONPATH=str(tmp_path / "installed")).startswith(
        str(tmp_path / "installed")
    )
    assert "lm-lstm" in (tmp_path / "model" / "README.md").read_text()

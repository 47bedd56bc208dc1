"""The command starts without torch, and importing the package does the same whatever the program is called."""

import tomllib

from toy import ROOT, python

HELP = """
import os, sys
import hf_pretrain_cli

sys.argv[1:] = ["train", "--help"]
try:
    hf_pretrain_cli.main()
finally:
    print({"torch", "transformers", "numpy"} & set(sys.modules), [name for name in os.environ if "DEFER_REG" in name])
"""
AN_EARLIER_INSTALLS_SCRIPT = """
import sys

sys.argv = ["hf-pretrain", "--help"]
from hf_pretrain.cli.main import main
import hf_pretrain, transformers

print(type(transformers.AutoConfig.for_model("word2vec")) is hf_pretrain.Word2VecConfig)
main()
"""


def test_the_installed_command_is_the_launcher():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    assert settings["project"]["scripts"] == {"hf-pretrain": "hf_pretrain_cli:main"}
    assert settings["tool"]["setuptools"]["py-modules"] == ["hf_pretrain_cli"]


def test_help_loads_nothing_heavy_and_leaves_the_environment_as_it_was():
    printed = python("-c", HELP, cwd=ROOT)
    assert printed.startswith("Usage: hf-pretrain train")
    assert printed.endswith("set() []\n")


def test_a_command_registers_what_it_needs(saved):
    assert python("-m", "hf_pretrain_cli", "nearest", saved("word2vec"), "great", cwd=ROOT).startswith("great\n")


def test_importing_registers_the_models_whatever_the_program_is_called():
    assert python("-c", AN_EARLIER_INSTALLS_SCRIPT, cwd=ROOT).startswith("True\nUsage: hf-pretrain")

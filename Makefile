PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Installing compiles nothing, which saves a minute, so Python must keep what it compiles when it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs test test-gpu

demo: $(VENV)/.demo
	$(BIN)/hf-pretrain demo --out runs/demo --overwrite

# The pages link to files outside docs/, so the site is built from a copy that keeps their places.
docs: $(VENV)/.test
	rm -rf build/docs && mkdir -p build/docs
	cp -RL README.md README.zh.md docs model_cards notebooks benchmarks build/docs
	$(BIN)/mkdocs build --strict

test: $(VENV)/.test docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses 2 --dist loadgroup

test-gpu: $(VENV)/.test
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.accelerator.is_available() else 'torch finds no GPU.')"
	$(BIN)/pytest -q -m gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[demo]"
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[demo,docs,onnx,test]"
	touch $@

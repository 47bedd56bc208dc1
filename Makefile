PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q --numprocesses 2 --dist loadgroup

# Installing compiles nothing, which saves a minute, so Python must keep what it compiles when it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: all-tests check demo docs lint quick-tests test test-gpu

demo: $(VENV)/.demo
	$(BIN)/hf-pretrain demo --out runs/demo --overwrite

# The pages link to files outside docs/, so the site is built from a copy that keeps their places.
docs: $(VENV)/.test
	rm -rf build/docs && mkdir -p build/docs
	cp -RL README.md README.zh.md docs model_cards notebooks benchmarks build/docs
	$(BIN)/mkdocs build --strict

# mypy and mkdocs each keep to one core, so they run beside pytest.
check: $(VENV)/.test
	@$(MAKE) --no-print-directory --jobs 2 quick-tests lint

test: $(VENV)/.test
	@$(MAKE) --no-print-directory --jobs 2 all-tests lint docs

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# tests/slowness.py says which tests are slow. The longest of the others are listed, in case one should be.
quick-tests: $(VENV)/.test
	$(PYTEST) -m "not slow" --durations 5

all-tests: $(VENV)/.test
	$(PYTEST)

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

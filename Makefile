# Each target sets up what it needs in .venv. `make PYTHON=python3.12 ...` picks the interpreter.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
# Tests start many interpreters, which need bytecode, and the workers fill the cores between them.
TESTING := PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1

.PHONY: demo test test-versions test-install test-gpu test-pretrained lint format hooks docs api vscode oracles clean

# mypy rejects a mis-sized network, and the corrected one trains.
demo: $(VENV)/.has-mypy
	$(BIN)/python -m typedtensor demo

# Pass pytest its options as in `make test ARGS="-x tests/data"`.
test: $(VENV)/.has-test
	$(TESTING) $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist loadgroup $(ARGS)

# The tests on every supported Python, and with the oldest dependencies.
test-versions: $(VENV)/.has-versions
	$(TESTING) UV=$(abspath $(BIN))/uv .ci/versions $(ARGS)

# The last commit, installed as users install it.
test-install: | $(BIN)/pip
	PYTHON=$(abspath $(BIN))/python .ci/install

# On a machine with an NVIDIA card: the CUDA tests, which may then not skip, and the timings.
test-gpu: $(VENV)/.has-test $(VENV)/.has-cuda $(VENV)/.has-benchmarks
	TYPEDTENSOR_NEED_GPU=1 $(BIN)/python -m pytest tests/devices $(ARGS)
	$(BIN)/python benchmarks/gpu.py

# GPT-2 and ResNet-18 against PyTorch. It downloads 400 MB of weights from Hugging Face.
test-pretrained: $(VENV)/.has-test $(VENV)/.has-pretrained
	$(BIN)/python -m pytest --pretrained -m pretrained -s tests/examples

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

format: $(VENV)/.has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

hooks: $(VENV)/.has-lint
	$(BIN)/pre-commit install

# The manual and the API reference, in site/. ruff lays out the signatures.
docs: $(VENV)/.has-docs
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

# Pin the public names and signatures anew, after a change to them that is meant.
api: $(VENV)/.has-test
	$(BIN)/python tests/support/public_api.py

# The VS Code extension, as dist/typedtensor.vsix. It needs Node.js 20 or newer.
vscode:
	mkdir -p dist
	cp LICENSE editors/vscode/
	cd editors/vscode && npm ci --silent && npx --yes --silent @vscode/vsce@3.9.2 package \
		--allow-missing-repository --out ../../dist/typedtensor.vsix

# What some tests compare against. Without these packages, those tests skip.
oracles: $(VENV)/.has-oracles

clean:
	rm -rf $(VENV) build dist site *.egg-info .*_cache .hypothesis

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "typedtensor needs Python 3.11 or newer; name one: make PYTHON=python3.11"; exit 1; }
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml.
.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable ".[$*]"
	@touch $@

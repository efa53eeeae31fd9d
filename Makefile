PYTHON ?= python3
BIN := .venv/bin

# uv compiles nothing, so without bytecode each command would compile scipy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-servers test-agents test-lowest lock

# The first run: a real model on this machine, with no key.
demo: .venv/.demo
	$(BIN)/handofftax advise

test: .venv/.dev
	$(BIN)/pytest -n 2 -m "not servers"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against real llama-server and ollama, from conda-forge. Needs micromamba.
test-servers: .venv/.dev .tools/bin/llama-server .tools/ollama/bin/ollama
	$(BIN)/pytest -m servers

# Real coding agents, with only loopback, against a scripted model. Needs Linux, micromamba, unshare and ip.
test-agents: .venv/.dev .tools/agents/node_modules/@opencode
	$(BIN)/python -m benchmarks.agents

# The core and each extra, alone, at the lowest versions that pyproject.toml allows.
test-lowest: $(BIN)/uv
	$(BIN)/python -m tests.lowest

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --group dev --universal \
		--python-version 3.11 --no-annotate --no-header --output-file requirements.lock

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "handofftax needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/.demo: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraints requirements.lock --editable '.[local]'
	touch $@

.venv/.dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --requirements requirements.lock --editable .
	touch $@

.tools/bin/llama-server:
	micromamba create --quiet --yes --prefix "$(CURDIR)/.tools" --channel conda-forge 'llama.cpp=*=cpu*'

# Beside llama.cpp, ollama would load the wrong ggml.
.tools/ollama/bin/ollama: | .tools/bin/llama-server
	micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/ollama" --channel conda-forge 'ollama=*=cpu*'

.tools/node/bin/node: | .tools/bin/llama-server
	micromamba create --quiet --yes --prefix "$(CURDIR)/.tools/node" --channel conda-forge 'nodejs=24'

.tools/ccusage: | .tools/node/bin/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --silent --ignore-scripts --prefix $@ ccusage@20.0.24

.tools/agents/node_modules/@opencode: | .tools/node/bin/node
	PATH="$(CURDIR)/.tools/node/bin:$$PATH" npm install --silent --ignore-scripts --prefix .tools/agents \
		@openai/codex@0.177.3 opencode-ai@1.19.5 @earendil-works/pi-coding-agent@1.11.0 \
		@opencode/cli-linux-$(if $(filter x86_64,$(shell uname -m)),x64,arm64)@2.2.5

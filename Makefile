PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-fast test-live bench

install: .venv/installed

# PyTorch is large, so only the targets that run a model install it. TORCH can name a CPU build.
TORCH ?= torch>=2.6,<3

.venv/installed: pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: set PYTHON.")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

.venv/torch: | .venv/installed
	$(BIN)/pip install --quiet '$(TORCH)'
	touch $@

.venv/extras: .venv/installed .venv/torch
	$(BIN)/pip install --quiet --editable '.[mteb,ray,train]'
	touch $@

.venv/peer/installed: | .venv/installed
	$(PYTHON) -m venv .venv/peer
	.venv/peer/bin/pip install --quiet datatrove==0.10.1 aiofiles aiosqlite httpx orjson xxhash
	touch $@

demo: .venv/installed .venv/torch
	$(BIN)/distill demo

test: .venv/extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m compileall -q distill flows tests  # or each of the tests' many processes may compile them anew
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal

test-fast: .venv/installed
	$(BIN)/pytest --quiet --numprocesses 2 --dist worksteal -m 'not slow and not live' --ignore tests/student --ignore tests/methods --ignore tests/live

# See docs/development.md: give VLLM=executable, or ENDPOINT=url and THINKING_ENDPOINT=url.
test-live: .venv/extras
	VLLM='$(VLLM)' ENDPOINT='$(ENDPOINT)' THINKING_ENDPOINT='$(THINKING_ENDPOINT)' $(BIN)/pytest -m live -v -rs tests/live

bench: .venv/installed .venv/peer/installed
	$(BIN)/python benchmarks/bench.py --peer-python .venv/peer/bin/python $(BENCH)

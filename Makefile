# Each target does its own set-up. For PYTHON= and FAIRTRIAL_YES=1, see `scripts/setup --help`.
BIN := .venv/bin

.PHONY: help demo test test-slow test-agents bench lint lock
# Two set-ups at once would write to the same .venv.
.NOTPARALLEL:

help:
	@echo "make demo         run a simulated experiment and print its verdict"
	@echo "make test         run the tests"
	@echo "make test-slow    run the slow tests"
	@echo "make test-agents  install every real agent and test it against a scripted model"
	@echo "make bench        measure the harness beside Inspect AI"
	@echo "make lint         check style, types and import layers"
	@echo "make lock         regenerate requirements.lock (needs uv)"

demo:
	@scripts/setup demo
	$(BIN)/fairtrial demo

test:
	@scripts/setup test
	$(BIN)/python -m pytest -n auto

test-slow:
	@scripts/setup slow
	PATH="$$PATH:$(CURDIR)/.venv/actionlint/bin" $(BIN)/python -m pytest -m slow

test-agents:
	@scripts/setup test
	$(BIN)/python -m pytest tests/agents -m "slow or not slow"

bench:
	@scripts/setup demo
	$(BIN)/python benchmarks/harness

lint:
	@scripts/setup lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	uv pip compile -q pyproject.toml --all-extras --group dev --universal --python-version 3.11 --no-header --no-annotate -o requirements.lock

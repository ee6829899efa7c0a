# Each target does its own set-up. For PYTHON= and FAIRTRIAL_YES=1, see `scripts/setup --help`.
BIN := .venv/bin
# The tests that need no agent, container or browser and start few processes. The samples run whole experiments.
QUICK_TESTS := tests/core tests/stats tests/trees tests/gateway tests/transcripts tests/leakcheck \
	tests/analysis/test_conclude.py tests/analysis/test_factorial.py tests/analysis/test_table.py \
	tests/config/test_load.py tests/config/test_reload.py tests/grading/test_results.py tests/harbor/test_load.py \
	tests/importers/test_tables.py tests/judge/test_answers.py tests/record/test_ledger.py tests/record/test_samples.py \
	tests/trial/test_audit_heuristics.py tests/surface/test_schemas.py tests/cli/test_docs.py

.PHONY: help demo test-quick test test-slow test-agents bench lint lock
# Two set-ups at once would write to the same .venv.
.NOTPARALLEL:

help:
	@echo "make demo         run a simulated experiment and print its verdict"
	@echo "make test-quick   run the quickest tests, in about a minute"
	@echo "make test         run the tests"
	@echo "make test-slow    run the slow tests"
	@echo "make test-agents  install every real agent and test it against a scripted model"
	@echo "make bench        measure the harness beside Inspect AI and the first release"
	@echo "make lint         check style, types and import layers"
	@echo "make lock         regenerate requirements.lock (needs uv)"

demo:
	@scripts/setup demo
	$(BIN)/fairtrial demo

test-quick:
	@scripts/setup demo
	$(BIN)/python -m pytest -n auto $(QUICK_TESTS)

test:
	@scripts/setup test
	$(BIN)/python -m pytest -n auto

test-slow:
	@scripts/setup slow
	PATH="$$PATH:$(CURDIR)/.venv/actionlint/bin" $(BIN)/python -m pytest -n auto --dist worksteal -m slow

test-agents:
	@scripts/setup test
	$(BIN)/python -m pytest -n auto --dist worksteal tests/agents -m "slow or not slow"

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

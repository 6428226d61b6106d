PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS := agent_run gate sandbox tables verification server mcp_gateway interfaces reply_figures

.PHONY: demo test lint bench

demo: .venv/has-analysis
	@$(BIN)/handrail demo

# Without cached bytecode, every process that a test starts would compile Handrail again.
test: .venv/has-dev .venv-tools/has-schemathesis tests/mcp/node_modules
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The peers get environments of their own.
bench: .venv-bench/has-peers .venv-agentdojo/has-suites
	for name in $(BENCHMARKS); do echo; echo "# $$name"; .venv-bench/bin/python benchmarks/$$name.py || exit; done
	.venv-agentdojo/bin/python benchmarks/agentdojo_replay.py

.PRECIOUS: %/bin/python
%/bin/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Handrail needs Python 3.11 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $* || { rm -rf $*; exit 1; }

.venv/has-analysis: pyproject.toml | .venv/bin/python
	$(BIN)/python -m pip install -q -e '.[analysis]'
	@touch $@

.venv/has-dev: pyproject.toml | .venv/bin/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	@touch $@ .venv/has-analysis

# It needs an older jsonschema-rs than Handrail does.
.venv-tools/has-schemathesis: | .venv-tools/bin/python
	.venv-tools/bin/python -m pip install -q 'schemathesis>=4.32,<5'
	@touch $@

# The official TypeScript clients and the filesystem server. Without npm, their tests skip.
tests/mcp/node_modules: tests/mcp/package.json
	! command -v npm >/dev/null || { npm install --silent --prefix tests/mcp --no-package-lock --ignore-scripts && touch $@; }

.venv-bench/has-peers: pyproject.toml benchmarks/requirements.txt | .venv-bench/bin/python
	.venv-bench/bin/python -m pip install -q -e '.[dev]' -r benchmarks/requirements.txt
	@touch $@

.venv-agentdojo/has-suites: pyproject.toml benchmarks/agentdojo_requirements.txt | .venv-agentdojo/bin/python
	.venv-agentdojo/bin/python -m pip install -q -e . -r benchmarks/agentdojo_requirements.txt
	@touch $@

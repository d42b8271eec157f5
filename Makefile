PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PEERS := build/bench/peers
# The install compiles nothing, so each of the tests' many processes would compile its imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test soak bench lint install

demo: $(INSTALLED)
	$(BIN)/nightcrew demo $(if $(SANDBOX),--sandbox $(SANDBOX))

# Tests also wait, on servers and on timers, so there are more of them at once than cores. A file
# stays in one process, since its tests may share a run.
test: $(INSTALLED)
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

soak: $(INSTALLED)
	$(BIN)/pytest -m slow

bench: $(INSTALLED) $(PEERS)/installed
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python tools/mypy_darwin.py nightcrew activities workflows worker.py
	$(BIN)/lint-imports

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nightcrew needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@

$(PEERS)/installed: benchmarks/apart/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

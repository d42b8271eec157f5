PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PACKAGES := --quiet --constraint constraints.txt --editable '.[dev]'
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

# uv installs in a quarter of pip's time. It does not read pip.conf, so pip is there to fall back on.
$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nightcrew needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python $(PACKAGES) || $(BIN)/pip install --no-compile $(PACKAGES)
	touch $@

$(PEERS)/installed: benchmarks/apart/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/pip install --quiet --requirement $<
	touch $@

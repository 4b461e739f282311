PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed

.PHONY: install demo test lint format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Stepwell needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable ".[dev]"
	touch "$@"

demo: $(INSTALLED)
	@"$(BIN)/stepwell" run examples/concrete

test: $(INSTALLED)
	"$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist loadfile

# mypy and import-linter cannot follow package-dir, so they read a tree of links in the wheel's shape.
lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf .lint/stepwell && mkdir -p .lint/stepwell
	cd .lint/stepwell && ln -s ../../stepwell/* ../../components ../../pipelines .
	cd .lint && "$(BIN)/mypy" --config-file ../pyproject.toml --package stepwell
	cd .lint && ln -sf ../pyproject.toml . && "$(BIN)/lint-imports" --no-cache

format: $(INSTALLED)
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

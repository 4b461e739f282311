PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
INSTALLED := $(VENV)/.installed

DATA ?= ../shared/data
BESIDE_KATIB := .rig/beside-katib
FLOORS := .rig/floors
LIBRARIES := .rig/libraries
MLFLOW := .rig/mlflow
PANDAS := .rig/newest-pandas
UV := .rig/bin/uv
LARGE := botocore functorch h5py networkx numpy pandas pip pyarrow scikit_learn scipy sklearn sympy torch

.PHONY: install rig demo test test-servers test-all test-floors test-newest-pandas e2e bench lint format

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Stepwell needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable ".[dev]"
	touch "$@"

# What `make test-all` needs, apart from .ci/install-system-tools. Without it those tests skip.
rig: $(BESIDE_KATIB)/.installed $(LIBRARIES)/.installed $(MLFLOW)/.installed
	.ci/install-test-images

$(UV):
	.ci/install-conda-tools

# Katib's own SDK holds kfp at 2.13, and Stepwell must install beside it.
$(BESIDE_KATIB)/.installed: $(INSTALLED) | $(UV)
	.ci/borrowing-venv "$(BESIDE_KATIB)" "$(BIN)/python" $(LARGE)
	$(UV) pip install --quiet --python "$(BESIDE_KATIB)" --constraints constraints.txt kubeflow-katib==0.19.0 kfp==2.13.0 --editable .
	touch "$@"

# The server has an environment of its own, since Stepwell must work with the client alone.
$(MLFLOW)/.installed: $(INSTALLED) | $(UV)
	.ci/borrowing-venv "$(MLFLOW)" "$(BIN)/python" $(LARGE) mlflow
	$(UV) pip install --quiet --python "$(MLFLOW)" mlflow==3.18.2
	mkdir -p .rig/bin && ln -sf ../mlflow/bin/mlflow .rig/bin/
	touch "$@"

# What users' scripts train and log with. The tests read their real output.
$(LIBRARIES)/.installed: $(INSTALLED) | $(UV)
	.ci/borrowing-venv "$(LIBRARIES)" "$(BIN)/python" $(filter-out pip,$(LARGE)) tensorboard transformers
	$(UV) pip install --quiet --python "$(LIBRARIES)" --constraints constraints.txt accelerate cloudml-hypertune \
		hydra-core keras lightgbm lightning scikit-learn tensorboard transformers wandb xgboost-cpu
	touch "$@"

demo: $(INSTALLED)
	@"$(BIN)/stepwell" run examples/concrete

# The tests start Python many times, so it must keep its bytecode.
WITH_BYTECODE := env -u PYTHONDONTWRITEBYTECODE
PYTEST := $(WITH_BYTECODE) "$(BIN)/pytest"
WORKERS := --dist loadfile --no-loadscope-reorder --numprocesses

test: $(INSTALLED)
	$(PYTEST) $(WORKERS) 3 -m "not (servers or slow)"

# These often wait for a server, so it takes more workers to keep two cores busy.
test-servers: $(INSTALLED)
	$(PYTEST) $(WORKERS) 5 -m "servers or slow"

test-all: test test-servers

# The demo and more, with the oldest Python and the oldest libraries that pyproject.toml allows.
test-floors: $(FLOORS)/.installed
	$(WITH_BYTECODE) "$(FLOORS)/bin/pytest" --disable-warnings tests/project/at_floors.py

$(FLOORS)/.installed: pyproject.toml .ci/install-floors | $(UV)
	.ci/install-floors "$(FLOORS)"
	touch "$@"

# kserve keeps .venv on pandas 2, and without the serve extra users get the newest.
test-newest-pandas: $(INSTALLED) | $(UV)
	$(UV) pip install --quiet --python "$(VENV)" --target "$(PANDAS)" --upgrade --no-deps pandas
	PYTHONPATH="$(abspath $(PANDAS))" $(PYTEST) -m "not (servers or slow)" \
		tests/registry/test_model.py tests/data/test_table_formats.py tests/cli/test_several_targets.py

# The engines' suite, against the Kubeflow that your settings name.
e2e: $(INSTALLED)
	$(PYTEST) tests/engines/test_engines.py --e2e -p no:xdist -rs

# docs/performance.md says what DATA holds. ONLY names some of the benchmarks.
bench: $(INSTALLED)
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt --editable ".[bench]"
	"$(BIN)/python" benchmarks/targets.py --data "$(DATA)" $(ONLY)

# mypy and import-linter cannot follow package-dir, so they read a copy in the wheel's shape.
lint: $(INSTALLED)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	rm -rf .lint/stepwell && mkdir -p .lint && cp -R stepwell .lint/
	cp -R components pipelines .lint/stepwell/engines/kubeflow/
	cd .lint && "$(BIN)/mypy" --config-file ../pyproject.toml --package stepwell
	cd .lint && ln -sf ../pyproject.toml . && "$(BIN)/lint-imports" --no-cache

format: $(INSTALLED)
	"$(BIN)/ruff" check --fix-only .
	"$(BIN)/ruff" format .

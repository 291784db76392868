# `make` lists the targets. Pass overrides to any experiment: make reproduce-pu-mnist ARGS="seed=0"

PYTHON ?= python3
# Some of the benchmarks' peers have no build for Python 3.15. The variable is for pyenv.
PEER_PYTHON ?= PYENV_VERSION=3.14 python3.14
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile
EXPERIMENTS := $(subst _,-,$(basename $(notdir $(wildcard configs/experiment/*.yaml))))
REPRODUCE := $(addprefix reproduce-,$(EXPERIMENTS))

.PHONY: help install run test test-quick lint format peers bench check-gpu reproduce $(REPRODUCE)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)
	@echo "One experiment and its report:"
	@printf '  %s\n' $(REPRODUCE)

install: $(INSTALLED) ## Set up a virtual environment with werm and its development tools

run: $(INSTALLED) ## Run the demo
	$(BIN)/werm train experiment=demo $(ARGS)

test: $(INSTALLED) ## Run the tests
	$(PYTEST) $(ARGS)

test-quick: $(INSTALLED) ## Run the tests that are not marked slow
	$(PYTEST) -m "not slow" $(ARGS)

lint: $(INSTALLED) ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff format .

peers: $(VENV)/.peers .venv-peers/.installed ## Install the tools that the benchmarks compare with

bench: peers ## Time sweeps beside other tools; ARGS may name the data directory, then cases
	$(BIN)/python scripts/benchmarks/training.py $(ARGS)

check-gpu: $(INSTALLED) ## Check results and speed on this machine's GPU
	$(BIN)/python scripts/benchmarks/check_gpu.py $(ARGS)

reproduce: $(INSTALLED) ## Run both papers' experiments; IMAGENET=PATH says where ImageNet is
	$(BIN)/werm reproduce $(if $(IMAGENET),--imagenet "$(IMAGENET)") $(ARGS)

reproduce-shift-imagenet: DATASET_OVERRIDE = $(if $(IMAGENET),dataset.path="$(IMAGENET)")

$(REPRODUCE): reproduce-%: $(INSTALLED)
	$(BIN)/werm train experiment=$(subst -,_,$*) $(DATASET_OVERRIDE) $(ARGS)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[dev]"
	touch $@

$(VENV)/.peers: $(INSTALLED)
	$(BIN)/pip install --quiet --editable ".[peers]"
	touch $@

.venv-peers/.installed: $(INSTALLED)
	$(PEER_PYTHON) -m venv .venv-peers
	$(BIN)/pip --python .venv-peers/bin/python install --quiet --group isolated-peers
	touch $@

# `make demo` and `make test` each set up all that they need.

# Ray has no build for a newer one.
PYTHON ?= python$(shell cat .python-version)
# The versions that were tested together. `make test CONSTRAINTS=` takes the newest instead.
CONSTRAINTS ?= constraints.txt
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
APT := $(shell command -v apt-get)
APT_INSTALL = $(SUDO) apt-get update -qq && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends

export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint install redis fashion-mnist constraints

demo: install fashion-mnist
	$(BIN)/python jobs/demo.py

test: install fashion-mnist
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed redis

.venv/installed: .python-version pyproject.toml $(CONSTRAINTS)
	@command -v $(PYTHON) >/dev/null || { echo "Upland needs $(PYTHON)." >&2; exit 2; }
	$(PYTHON) -m venv .venv $(if $(APT),|| { $(APT_INSTALL) $(notdir $(PYTHON))-venv && $(PYTHON) -m venv .venv; })
	$(BIN)/python -m pip install --quiet --editable '.[dev]' $(addprefix --constraint ,$(CONSTRAINTS))
	touch $@

redis: .venv/installed
	@command -v redis-server >/dev/null || command -v valkey-server >/dev/null || \
	{ $(if $(APT),$(APT_INSTALL) redis-server,brew install redis); } || \
	$(BIN)/python -c 'from upland.service.programs import redis_server; redis_server()'

# Records what is installed. torch brings the CUDA libraries that suit each machine.
constraints:
	{ echo "# Tested together. Written by \`make constraints\`."; \
	$(BIN)/python -m pip list --format freeze --exclude-editable | \
	grep -viE '^(pip|setuptools|triton|nvidia-.*|cuda-.*)==' | sed 's/+.*//'; } > constraints.txt

# Without apt or the right to use it, the demo downloads the data itself.
fashion-mnist:
	@test -d /usr/share/datasets/fashion-mnist $(if $(APT),|| { $(APT_INSTALL) dataset-fashion-mnist; }) || true

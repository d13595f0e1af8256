PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install run test soak lint stubs pin

install: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	@echo "Installing Longtalk's packages into $(VENV). The first time takes a few minutes."
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

run: install
	@$(BIN)/longtalk chat

test: install
	$(BIN)/pytest

soak: install
	$(BIN)/pytest -m soak -s

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After a change to the proto.
stubs:
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc -Iprotos longtalk/v1/longtalk.proto \
		--python_out=client --grpc_python_out=client --mypy_out=quiet:client --mypy_grpc_out=quiet:client

# Pins what a new environment gets for pyproject.toml today.
pin:
	$(PYTHON) -m venv --clear build/pin
	build/pin/bin/pip install --quiet --upgrade pip
	build/pin/bin/pip install --quiet torch==2.13.0 ".[server,postgres]" --group dev
	build/pin/bin/pip freeze --exclude longtalk | grep -Ev '^(nvidia-|cuda-|triton)' | sed 's/+cpu$$//' > requirements.txt

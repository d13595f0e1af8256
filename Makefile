PYTHON ?= python3
VENV ?= .venv
SESSION ?= default
LOWEST ?= build/lowest
BIN := $(VENV)/bin
INSPECTOR := $(CURDIR)/actors/longtalk_server/gateway/inspector

.PHONY: install run test browser soak lint stubs vendor pin lowest

install: $(VENV)/.installed

$(VENV)/.installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv $(VENV)
	@echo "Installing Longtalk's packages into $(VENV). The first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint requirements.txt --editable ".[server]"
	@touch $@

$(VENV)/.test-tools: $(VENV)/.installed
	$(BIN)/pip install --quiet --requirement requirements.txt
	@touch $@

run: install
	@$(BIN)/longtalk chat --session "$(SESSION)"

# The tests start hundreds of processes, which would each compile the source where no bytecode is written.
test: $(VENV)/.test-tools
	$(BIN)/python -m compileall -q actors client
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

browser: $(VENV)/.test-tools
	$(BIN)/pytest -m browser --numprocesses 2

soak: $(VENV)/.test-tools
	$(BIN)/pytest -m soak -s

lint: $(VENV)/.test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# After a change to the proto.
stubs:
	PATH="$(BIN):$$PATH" python -m grpc_tools.protoc -Iprotos longtalk/v1/longtalk.proto \
		--python_out=client --grpc_python_out=client --mypy_out=quiet:client --mypy_grpc_out=quiet:client

# After a change to the inspector's libraries. Only this needs Node.
vendor:
	rm -rf build/vendor $(INSPECTOR)/static/vendor && mkdir -p build && cp -r $(INSPECTOR)/vendor build/vendor
	cd build/vendor && npm install --silent --omit-lockfile-registry-resolved && cp package-lock.json $(INSPECTOR)/vendor
	cd build/vendor && npx esbuild libraries.js --bundle --minify --format=esm --legal-comments=none \
		--loader:.woff2=file --asset-names=[name] --outdir=$(INSPECTOR)/static/vendor
	cd build/vendor/node_modules && for package in $$(npm ls --omit=dev --all --parseable | sed -n 's|.*/node_modules/||p'); do \
		case $$package in @types/*|argparse) ;; *) printf '\n\n==== %s\n' $$package; cat $$package/[Ll][Ii][Cc][Ee]*;; esac; \
	done > $(INSPECTOR)/static/vendor/LICENSES.txt

# Pins what a new environment gets for pyproject.toml today.
pin:
	$(PYTHON) -m venv --clear build/pin
	build/pin/bin/pip install --quiet --upgrade pip
	build/pin/bin/pip install --quiet torch==2.13.0 ".[server,postgres]" --group dev
	build/pin/bin/pip freeze --exclude longtalk | grep -Ev '^(nvidia-|cuda-|triton)' | sed 's/+cpu$$//' > requirements.txt

# Installs the lowest versions that pyproject.toml allows, for tests/deploy/test_lowest.py.
lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(PYTHON) .ci/lowest.py > $(LOWEST)/constraints.txt
	$(LOWEST)/bin/pip install --quiet --only-binary :all: --constraint $(LOWEST)/constraints.txt ".[server,postgres]"

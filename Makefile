PYTHON ?= python3
BIN := .venv/bin
PROTOS := $(wildcard protos/devicegate/*/v1/*.proto)
STUBS_OUT ?= lib

# Tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint stubs docs bench chaos

run: .venv/runtime
	$(BIN)/devicegate up --sandbox $(ARGS)

test: .venv/dev
	$(BIN)/pytest -n 5 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python docs/generate.py --check
	buf lint
	fresh=$$(mktemp -d) && $(MAKE) -s stubs STUBS_OUT=$$fresh && \
	  for package in common authz broker; do \
	    diff -r -x __pycache__ -x __init__.py $$fresh/devicegate/$$package/v1 lib/devicegate/$$package/v1 || exit 1; \
	  done && rm -r $$fresh

stubs: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" python -m grpc_tools.protoc -Iprotos --python_out=$(STUBS_OUT) \
	  --grpc_python_out=$(STUBS_OUT) --mypy_out=quiet:$(STUBS_OUT) --mypy_grpc_out=quiet:$(STUBS_OUT) $(PROTOS)

docs: .venv/dev
	$(BIN)/python docs/generate.py

bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/dev
	$(BIN)/python -m tests.chaos $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/runtime

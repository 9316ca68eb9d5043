# Needs make, and uv or any Python 3. uv finds or downloads the Python of .python-version, unless PYTHON names one.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
PRIVATE_UV := $(CURDIR)/.uv/bin/uv
UV ?= $(if $(shell uv --version 2>/dev/null),uv,$(PRIVATE_UV))
INSTALL := "$(UV)" pip install --quiet --python $(BIN)/python

# uv compiles no bytecode, so the first import must be allowed to cache it, or every process would recompile TensorFlow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test lint docs keywords check-wheel benchmark requirements uv

train: $(VENV)/.library-installed
	$(BIN)/tfal-train --agent=sac --env=Pendulum-v1 --total_steps=6000 --run_dir=runs/pendulum

test: $(VENV)/.extras-installed
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: $(VENV)/.extras-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: $(VENV)/.extras-installed
	$(BIN)/mkdocs build --strict

# Run after changing a settings class.
keywords: $(VENV)/.extras-installed
	$(BIN)/python -m scripts.generate_keywords

# Installs the wheel with the newest and with the lowest versions that pyproject.toml allows, and trains with each.
check-wheel: $(VENV)/.library-installed
	UV="$(UV)" scripts/check_wheel.sh $(BIN)/python

# Takes hours, and an otherwise idle machine.
benchmark: $(VENV)/.extras-installed
	$(BIN)/python -m experiments.benchmarks.speed
	$(BIN)/python -m experiments.benchmarks.launch
	$(BIN)/python -m experiments.benchmarks.learning --suite=sac
	$(BIN)/python -m experiments.benchmarks.learning --suite=held_out --seeds=0
	$(BIN)/python -m experiments.benchmarks.pace
	$(BIN)/python -m experiments.benchmarks.robustness
	$(BIN)/python -m experiments.benchmarks.report

# ai-edge-litert requires backports-strenum, whose latest release pip refuses on this Python, so it is not pinned.
requirements: uv
	"$(UV)" pip compile pyproject.toml --quiet --extra test --extra docs --universal --upgrade --no-header --no-annotate \
		--python-version $(PYTHON_VERSION) --no-emit-package backports-strenum --output-file requirements.txt

# Installs uv into .uv if it is not on PATH. Outside the checkout, .python-version cannot break pyenv's python3.
uv:
	@"$(UV)" --version >/dev/null 2>&1 || (cd / && { \
		python3 -m pip install --upgrade --target "$(CURDIR)/.uv" uv || \
		{ python3 -m venv "$(CURDIR)/.uv" && "$(CURDIR)/.uv/bin/python" -m pip install uv; }; }) >/dev/null 2>&1 || \
		{ echo "error: Cannot install uv, which provides Python $(PYTHON_VERSION). Put uv on PATH, or make" \
			"'python3 -m pip install uv' work." >&2; exit 1; }

# An existing virtual environment is replaced only if it has another Python version.
$(VENV)/.python-$(PYTHON_VERSION): | uv
	@$(BIN)/python --version 2>/dev/null | grep -qF " $(PYTHON_VERSION)." || { \
		{ "$(UV)" python find --system "$(PYTHON)" || "$(UV)" python install --no-bin "$(PYTHON)"; } >/dev/null 2>&1 || \
		{ echo "error: Python $(PYTHON_VERSION) is required, and was neither found nor downloaded. Install it, or" \
			"pass PYTHON=/path/to/python$(PYTHON_VERSION)." >&2; exit 1; }; \
		"$(UV)" venv --quiet --clear --seed --no-project --python "$(PYTHON)" $(VENV); }
	@touch $@

$(VENV)/.library-installed: $(VENV)/.python-$(PYTHON_VERSION) pyproject.toml requirements.txt | uv
	$(INSTALL) --constraints requirements.txt --editable .
	@touch $@

$(VENV)/.extras-installed: $(VENV)/.library-installed | uv
	$(INSTALL) --requirements requirements.txt
	@touch $@

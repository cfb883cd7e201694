# Every target sets up .venv first, if it has to. PYTHON chooses the interpreter for that.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The shell reads these from the environment, so paths with spaces or quotes stay whole.
override DATA := $(value DATA)
override RUN := $(value RUN)
export DATA RUN
NEWEST_RUN = $$(ls -t checkpoints/*/config.toml 2>/dev/null | head -n 1 | sed 's|/config.toml$$||')
FIND_RUN = run="$${RUN:-$(NEWEST_RUN)}"; \
	[ -n "$$run" ] || { echo "error: checkpoints/ holds no run. Pass RUN=DIR, or run make train." >&2; exit 2; }

.PHONY: train resume eval test test-gpu lint bench

train: $(VENV)/.ready
	@exec $(BIN)/reinlm train $${DATA:+--data "$$DATA"} $${RUN:+--run "$$RUN"} $(ARGS)

resume: $(VENV)/.ready
	@$(FIND_RUN); exec $(BIN)/reinlm train --resume "$$run" $${DATA:+--data "$$DATA"} $(ARGS)

eval: $(VENV)/.ready
	@$(FIND_RUN); exec $(BIN)/reinlm eval "$$run" $${DATA:+--data "$$DATA"} $(ARGS)

test: $(VENV)/.ready-dev
	$(BIN)/python -m pytest $(ARGS)

test-gpu: $(VENV)/.ready-dev
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'error: no CUDA device.')"
	$(BIN)/python -m pytest -m gpu $(ARGS)

lint: $(VENV)/.ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.ready-bench
	$(BIN)/python -m benchmarks $(ARGS)

# Set-up prints to standard error, which leaves standard output to the results.
$(VENV)/.ready: pyproject.toml
	@sh scripts/set-up.sh "$(PYTHON)" $(VENV) >&2
	@touch $@

$(VENV)/.ready-%: $(VENV)/.ready
	@$(BIN)/python -m pip install --quiet --editable ".[$*]" >&2
	@touch $@

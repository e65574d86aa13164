BIN := .venv/bin
UV := build/uv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --editable
DEMO_QUESTION := Low tide is at 06:40 today. Write a guide to visiting tide pools tomorrow morning.
DEMO_DELAY := 0.04

# Without cached bytecode, each process that a test or a benchmark starts compiles its imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench docs demo fuzz lint quick test

demo: $(BIN)/orchestrator
	@printf '%s\n' "This replays a scripted recording of examples/team.yaml. The model's replies were written in advance." \
		"" "Task: $(DEMO_QUESTION)" ""
	@$(BIN)/orchestrator replay examples/recordings/demo.yaml --progress --delay $(DEMO_DELAY) > /dev/null
	@printf '%s\n' "To run the same flow on a real model, set OPENAI_API_KEY and run:" \
		'  $(BIN)/orchestrator run examples/team.yaml "$(DEMO_QUESTION)"'

test: .venv/installed
	$(BIN)/pytest -q -n auto

quick: .venv/installed
	$(BIN)/pytest -q -n auto -m "not slow and not install"

fuzz: .venv/installed
	$(INSTALL) ".[fuzz]"
	$(BIN)/python -m tests.fuzz $(TARGETS)
	$(BIN)/python -m tests.fuzz.scaling

docs: .venv/installed
	$(BIN)/python -m scripts.generate_node_table nodes/base/builtin_modules.py
	$(BIN)/python -m scripts.generate_node_docs docs/nodes.md
	$(BIN)/python -m tests.record_demo examples/team.yaml examples/recordings/demo.yaml

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy orchestrator scripts
	$(BIN)/lint-imports

bench: | $(UV)
	$(UV) venv --quiet --allow-existing build/bench
	$(UV) pip install --quiet --compile-bytecode --python build/bench --editable ".[bench]"
	build/bench/bin/python -m benchmarks $(TABLES)

$(UV):
	python3 -m venv build/uv
	build/uv/bin/python -m pip install --quiet uv

# uv finds the Python that .python-version names, or downloads it.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear .venv

$(BIN)/orchestrator: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(INSTALL) ".[dev]"
	touch $@

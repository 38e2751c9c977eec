PYTHON ?= python3

.PHONY: demo test test-conformance test-older test-guest lint bench bench-apps bench-loss bench-oom soak

demo: .venv-demo/installed
	@.venv-demo/bin/python demo/run.py

# With ARGS, pytest runs what they select. Without, the conformance suite gets a run of its own.
test: .venv/installed
	.venv/bin/pytest -n 4 --dist worksteal $(or $(ARGS),--ignore tests/conformance)
	$(if $(ARGS),,$(MAKE) test-conformance)

# These mostly wait for the servers' timers, so more of them run at a time.
CONFORMANCE = .venv/bin/pytest -n 8 --dist worksteal tests/conformance

test-conformance: .venv/installed
	$(CONFORMANCE) -m 'not older' $(ARGS)

test-older: .venv/installed
	$(CONFORMANCE) -m older $(ARGS)

test-guest: .venv/installed
	.venv/bin/pytest guest_tests $(ARGS)

lint: .venv/installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

bench: .venv/installed
	.venv/bin/python -m benchmarks.cost $(ARGS)

bench-apps: .venv/installed
	.venv/bin/python -m benchmarks.apps $(ARGS)

bench-loss: .venv/installed
	.venv/bin/python -m benchmarks.loss $(ARGS)

bench-oom: .venv/installed
	.venv/bin/python -m benchmarks.oom $(ARGS)

soak: .venv/installed
	.venv/bin/python -m benchmarks.soak $(ARGS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --editable '.[test,peers,lint]'
	@touch $@

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable . gunicorn
	@touch $@

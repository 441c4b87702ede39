.PHONY: help demo serve test test-fast test-versions lint bench

help:
	@echo "make demo           run the service on a simulated cluster"
	@echo "make serve          run the service on your Prometheus: PROMETHEUS_URL=http://... make serve"
	@echo "make test           run the tests"
	@echo "make test-fast      run the quick in-process tests"
	@echo "make test-versions  run the Slurm and Prometheus tests on newer versions, as root"
	@echo "make lint           run the static checks"
	@echo "make bench          run the benchmarks, in about an hour; ONLY=cluster for one"

demo:
	@scripts/programs.sh demo
	@scripts/venv.sh requirements.txt
	@exec .venv/bin/gpustats demo

serve:
	@scripts/venv.sh requirements.txt
	@exec .venv/bin/gpustats serve

test:
	@scripts/programs.sh test
	@scripts/venv.sh requirements-dev.txt
	.venv/bin/pytest -n 2 --dist loadfile
	TEST_DATABASE=postgres .venv/bin/pytest -n 2 --dist loadfile -m both_databases --in-process -rfE

test-fast:
	@scripts/programs.sh demo
	@scripts/venv.sh requirements-dev.txt
	.venv/bin/pytest -n 2 --dist loadfile --fast -rfE --durations 5

test-versions:
	@scripts/programs.sh test
	@scripts/venv.sh requirements-dev.txt
	@scripts/test-versions.sh

lint:
	@scripts/programs.sh lint
	@scripts/venv.sh requirements-dev.txt
	@scripts/lint.sh

bench:
	@scripts/programs.sh test
	@scripts/venv.sh requirements-dev.txt
	.venv/bin/python -m benchmarks $(ONLY)

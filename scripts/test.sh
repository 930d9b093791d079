#!/usr/bin/env bash
# Sets up, then runs every check and test. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/setup.sh --dev
export PATH="$PWD/.venv/bin:$PATH" OMP_NUM_THREADS=1

run() {
  echo "== $*"
  "$@"
}

run python -m compileall -q server  # hundreds of tests start the server
run ruff check .
run ruff format --check .
run mypy
run lint-imports --no-logo
run npm run --silent lint
run npm run --silent test
run pytest --numprocesses 2 --dist loadgroup -ra "$@"

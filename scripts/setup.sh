#!/usr/bin/env bash
# Sets up .venv and node_modules. With --dev, .venv also gets torch and the test tools.
# A step is skipped if its inputs have not changed since it last succeeded.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "$1" >&2
  exit 1
}

python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
  fail "Python 3.10 or later is needed, and '$python' is not that. Install it, or name one with PYTHON=/path/to/python."
node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null && command -v npm >/dev/null ||
  fail "Node.js 20 or later is needed, with npm."

[ -x .venv/bin/pip ] || "$python" -m venv .venv

if [ "${1:-}" = --dev ]; then target='.[dev]' stamp=.venv/dev.stamp; else target=. stamp=.venv/base.stamp; fi
if ! cmp -s pyproject.toml "$stamp"; then
  echo "Installing $target into .venv"
  .venv/bin/python -m pip install --quiet --editable "$target"
  cp pyproject.toml "$stamp"
fi

if ! cmp -s package-lock.json node_modules/lock.stamp; then
  echo "Installing node_modules"
  npm ci --ignore-scripts --loglevel=error
  cp package-lock.json node_modules/lock.stamp
fi

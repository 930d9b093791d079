#!/usr/bin/env bash
# Sets up, checks examples/ and builds torchwise.vsix. Needs no torch.
set -euo pipefail
cd "$(dirname "$0")/.."

bash scripts/setup.sh

# The examples have pitfalls on purpose, so status 1 is the one to expect.
.venv/bin/torchwise check examples || [ $? -eq 1 ]

PYTHON=.venv/bin/python npm run --silent package
echo "Install it with: code --install-extension torchwise.vsix"

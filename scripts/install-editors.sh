#!/usr/bin/env bash
# Installs what the editor tests drive: code-server, Neovim, Python 3.10 and 3.13 into .editors/, with micromamba,
# and Chromium, with apt as root.
set -euo pipefail
cd "$(dirname "$0")/.."

from_conda_forge() { # PROGRAM SPECIFICATION
  [ -x ".editors/$1/bin/$1" ] && return
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is needed to install $2." >&2
    exit 1
  fi
  echo "Installing $2"
  micromamba create --yes --quiet --prefix "$PWD/.editors/$1" --override-channels --channel conda-forge "$2"
}

from_conda_forge code-server code-server=4.114.0
from_conda_forge nvim 'nvim>=0.11'
from_conda_forge python3.10 python=3.10
from_conda_forge python3.13 python=3.13

if ! command -v chromium >/dev/null; then
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "Install Chromium and put it on PATH as 'chromium', or name it with TORCHWISE_TEST_CHROMIUM." >&2
    exit 1
  fi
  echo "Installing chromium"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null
fi

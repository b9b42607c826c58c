#!/usr/bin/env bash
# Usage: utils/install.sh [EXTRAS]
# Installs this checkout into its .venv, with extras such as "test" or "test,lint". Does nothing if that is done.
# PYTHON chooses the interpreter.
set -euo pipefail
cd "$(dirname "$(readlink -f "$0")")/.."

[[ -f pyproject.toml ]] || { echo "$0: subtools is not on PATH; activate its environment in path.sh" >&2; exit 1; }
exec 9>.venv.lock
flock 9
stamp=.venv/installed-${1:-base}
if cmp -s pyproject.toml "$stamp"; then exit 0; fi

python=${PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "$0: subtools needs Python 3.11 or later; name one with PYTHON=..." >&2
  exit 1
fi
echo "Installing subtools into $PWD/.venv; torch makes this take a few minutes" >&2
[[ -x .venv/bin/pip ]] || "$python" -m venv .venv
.venv/bin/pip install --quiet --editable ".${1:+[$1]}"
cp pyproject.toml "$stamp"

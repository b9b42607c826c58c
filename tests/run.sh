#!/usr/bin/env bash
# Usage: bash tests/run.sh [pytest arguments]
# Makes .venv if need be, and runs the tests. These variables turn on the ones that would be skipped:
#   KALDI_BIN         a folder with Kaldi's binaries (by default they are looked for on PATH)
#   SUBTOOLS_CORPORA  a folder that holds speechocean762/
set -euo pipefail
cd "$(dirname "$0")/.."
utils/install.sh test
export PATH=$PWD/.venv/bin:$PATH
exec pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"

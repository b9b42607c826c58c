# shellcheck shell=bash
# Sourced. Puts utils/ on PATH, and the checkout's .venv too unless subtools is installed elsewhere.

subtools_root=$(readlink -f "${BASH_SOURCE[0]}")
subtools_root=${subtools_root%/*/*}
command -v subtools >/dev/null || PATH=$subtools_root/.venv/bin:$PATH
export PATH=$PATH:$subtools_root/utils
export PYTHONUTF8=1 # For the scripts in local/: text and paths are UTF-8 under any locale.

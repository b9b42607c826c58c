# shellcheck shell=bash
# The environment of the recipe and of its jobs. Activate your own environment above this line, if you have one.
. utils/environment.sh
export PYTHONPATH=$PWD/local${PYTHONPATH:+:$PYTHONPATH} # For networks of your own.
export LC_ALL=C

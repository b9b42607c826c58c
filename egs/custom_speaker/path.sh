# shellcheck shell=bash
# The environment of the recipe and of its jobs. Activate your own environment above this line, if you have one.
. utils/environment.sh
export LC_ALL=C

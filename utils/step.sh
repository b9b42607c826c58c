# shellcheck shell=bash
# Sourced by each script in steps/, after its defaults: reads the recipe's path.sh and the options.

# shellcheck source=/dev/null
[[ ! -f path.sh ]] || . ./path.sh
. "$(dirname "${BASH_SOURCE[0]}")/environment.sh"
. "$(dirname "${BASH_SOURCE[0]}")/parse_options.sh"

#!/usr/bin/env bash
# Usage: steps/compute_cmvn_stats.sh [--fake] [--fake-dims 13:14:15] [--two-channel] [--nj 1] [--cmd run.pl]
#          DATA [LOG_DIR [ARCHIVE_DIR]]

# shellcheck source=/dev/null
[[ ! -f path.sh ]] || . ./path.sh
. "$(dirname "$0")/../utils/environment.sh"
exec subtools feats cmvn-stats "$@"

#!/usr/bin/env bash
# Usage: validate_data_dir.sh [--no-feats] [--no-text] [--no-wav] [--no-spk-sort] [--non-print] DATA
. "$(dirname "$0")/environment.sh"
exec subtools data validate --kaldi "$@"

#!/usr/bin/env bash
# Usage: subset_data_dir.sh [--first|--last|--shortest|--speakers|--per-spk] SOURCE COUNT DEST
#        subset_data_dir.sh --spk-list|--utt-list FILE SOURCE DEST
. "$(dirname "$0")/environment.sh"
exec subtools data subset "$@"

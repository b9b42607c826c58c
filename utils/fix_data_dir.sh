#!/usr/bin/env bash
# Usage: fix_data_dir.sh [--utt-extra-files NAMES] [--spk-extra-files NAMES] DATA
. "$(dirname "$0")/environment.sh"
exec subtools data fix "$@"

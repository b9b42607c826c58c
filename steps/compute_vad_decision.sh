#!/usr/bin/env bash
# Usage: steps/compute_vad_decision.sh [--nj 4] [--cmd run.pl] [--vad-config conf/vad.conf]
#          DATA [LOG_DIR [ARCHIVE_DIR]]
nj=4 cmd=run.pl vad_config=conf/vad.conf

. "$(dirname "$0")/../utils/step.sh"
expect_arguments 1 3 "$@"
exec subtools feats vad --nj "$nj" --cmd "$cmd" --config "$vad_config" "$@"

#!/usr/bin/env bash
# Usage: steps/online/nnet2/extract_ivectors_online.sh [--nj 30] [--cmd run.pl] [--ivector-period 10]
#          [--num-gselect 5] [--min-post 0.025] [--posterior-scale 0.1] [--max-count 0] [--compress true]
#          [--use-vad false] [--utts-per-spk-max -1] DATA EXTRACTOR OUT
# Kaldi's --stage is accepted and not needed: work that is up to date is skipped.
nj=30 cmd=run.pl ivector_period=10 num_gselect=5 min_post=0.025 posterior_scale=0.1 max_count=0 compress=true
# shellcheck disable=SC2034
use_vad=false utts_per_spk_max=-1 stage=0

. "$(dirname "$0")/../../../utils/step.sh"
expect_arguments 3 3 "$@"
exec subtools ivector extract --nj "$nj" --cmd "$cmd" --ivector-period "$ivector_period" --num-gselect "$num_gselect" \
  --min-post "$min_post" --posterior-scale "$posterior_scale" --max-count "$max_count" --compress "$compress" \
  --use-vad "$use_vad" --utts-per-spk-max "$utts_per_spk_max" "$@"

#!/usr/bin/env bash
# Usage: steps/make_fbank.sh [--nj 4] [--cmd run.pl] [--fbank-config conf/fbank.conf] [--compress true]
#          [--write-utt2num-frames true] [--write-utt2dur true] DATA [LOG_DIR [ARCHIVE_DIR]]
nj=4 cmd=run.pl fbank_config=conf/fbank.conf compress=true write_utt2num_frames=true write_utt2dur=true

. "$(dirname "$0")/../utils/step.sh"
expect_arguments 1 3 "$@"
exec subtools feats fbank --nj "$nj" --cmd "$cmd" --config "$fbank_config" --compress "$compress" \
  --write-utt2num-frames "$write_utt2num_frames" --write-utt2dur "$write_utt2dur" "$@"

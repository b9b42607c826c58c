#!/usr/bin/env bash
# Usage: copy_data_dir.sh [--utt-prefix P] [--utt-suffix S] [--spk-prefix P] [--spk-suffix S]
#                         [--validate-opts FLAGS] SOURCE DEST
set -e
utt_prefix='' utt_suffix='' spk_prefix='' spk_suffix=''
validate_opts=

. "$(dirname "$0")/environment.sh"
. "$(dirname "$0")/parse_options.sh"
expect_arguments 2 2 "$@"

subtools data copy --utt-prefix="$utt_prefix" --utt-suffix="$utt_suffix" \
  --spk-prefix="$spk_prefix" --spk-suffix="$spk_suffix" "$@"
read -ra flags <<<"$validate_opts"
exec subtools data validate --tables-only "${flags[@]}" "$2"

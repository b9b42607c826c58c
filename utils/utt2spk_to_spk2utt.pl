#!/usr/bin/env bash
# Usage: utt2spk_to_spk2utt.pl [utt2spk] > spk2utt
. "$(dirname "$0")/environment.sh"
exec subtools table utt2spk-to-spk2utt "$@"

#!/usr/bin/env bash
# Usage: spk2utt_to_utt2spk.pl [spk2utt] > utt2spk
. "$(dirname "$0")/environment.sh"
exec subtools table spk2utt-to-utt2spk "$@"

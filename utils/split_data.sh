#!/usr/bin/env bash
# Usage: split_data.sh [--per-utt] DATA COUNT
. "$(dirname "$0")/environment.sh"
exec subtools data split "$@"

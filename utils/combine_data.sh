#!/usr/bin/env bash
# Usage: combine_data.sh [--extra-files NAMES] [--skip-fix true|false] DEST SOURCE...
extra_files=
skip_fix=false

. "$(dirname "$0")/environment.sh"
. "$(dirname "$0")/parse_options.sh"
expect_arguments 2 $# "$@"

$skip_fix && set -- --skip-fix "$@"
exec subtools data combine --extra-files="$extra_files" "$@"

#!/usr/bin/env bash
# Usage: filter_scp.pl [--exclude] [-f FIELD] IDS [TABLE] > FILTERED
. "$(dirname "$0")/environment.sh"
exec subtools table filter "$@"

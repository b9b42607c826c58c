#!/usr/bin/env bash
# Usage: run.pl [options] [JOB=1:N] LOG command...
. "$(dirname "$0")/environment.sh"
exec subtools run "$@"

#!/usr/bin/env bash
# Usage: slurm.pl [options] [JOB=1:N] LOG command...
. "$(dirname "$0")/environment.sh"
exec subtools slurm "$@"

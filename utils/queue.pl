#!/usr/bin/env bash
# Usage: queue.pl [options] [JOB=1:N] LOG command...
. "$(dirname "$0")/environment.sh"
exec subtools queue "$@"

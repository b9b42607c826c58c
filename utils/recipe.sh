# shellcheck shell=bash disable=SC1091,SC2034,SC2154
# Sourced at the top of a recipe's run.sh: enters the recipe's folder, and gives it stages and the common options.

set -euo pipefail
called_from=$PWD callers_path=$PATH
CDPATH='' cd -- "$(dirname "$0")"
script_path=$PWD/${0##*/}
. ./cmd.sh
. ./path.sh

stage=0             # The first stage to run.
endstage=           # The last; by default the recipe's last.
set=()              # key.sub=value overrides a key of the config. Repeat it as needed.
exp=                # The experiment folder; by default exp/ and the config's name.
restart=false       # Set an unfinished run aside, and start afresh.
nj=$(nproc)         # Jobs for each step that goes through the utterances.
cmd=                # A dispatcher, such as "slurm.pl --mem 8G", in place of those in cmd.sh.
gpu_id=             # GPUs, such as 0,1. By default training takes the one with most free memory.
nproc=              # Or their number. On a machine without GPUs, CPU processes.
omp_num_threads=    # CPU threads for each process.
nnodes=             # Machines to train on, each a job of the dispatcher.
multi_gpu_solution= # ddp, the default, or horovod.
port=               # Where the ranks meet; by default a free one.
rank_table=         # An HCCL rank table, for Ascend devices.
start_timeout=      # Seconds that a machine waits for the others to start.
hang_timeout=       # Seconds for which the ranks may stand still.

# For --help: the first comment of run.sh, then each default that has a comment, there and above.
usage() {
  local line name
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$script_path"
  printf '\nOptions, with their defaults:\n'
  grep -h '^[a-z_]*=.* # ' "$script_path" utils/recipe.sh | while IFS= read -r line; do
    name=${line%%=*}
    printf '  %-28s %s\n' "--${name//_/-} ${!name:-}" "${line#* # }"
  done
}

# Usage: begin LAST_STAGE "$@", after parse_options.sh. Checks the options and sets what the stages use:
# task, and the flags for commands that read the config (overrides), that prepare data (prepare_flags),
# that train (train_flags) and that run a model (infer_flags).
begin() {
  local last=$1 device=()
  endstage=${endstage:-$last}
  (($# == 1)) || die "unexpected argument '$2'; see --help"
  [[ $stage =~ ^[0-9]$ && $endstage =~ ^[0-9]$ && $stage -le $last && $endstage -le $last ]] ||
    die "--stage and --endstage must lie between 0 and $last"
  ((stage <= endstage)) || die "--stage $stage is above --endstage $endstage"
  [[ $nj =~ ^[1-9][0-9]*$ ]] || die "--nj takes a number above 0, not '$nj'"

  # Paths on the command line start from where it was typed. A config may also be one of the recipe's own.
  [[ ! -f $(from_caller "$config") ]] || config=$(from_caller "$config")
  [[ -z $config || -f $config ]] || die "--config $config: no such file"
  [[ -z $corpus ]] || corpus=$(from_caller "$corpus")
  [[ -z $exp ]] || exp=$(from_caller "$exp")
  [[ -z $rank_table ]] || rank_table=$(from_caller "$rank_table")
  local name=${config##*/}
  exp=${exp:-exp/${name%.*}}

  train_cmd=${cmd:-$train_cmd} cuda_cmd=${cmd:-$cuda_cmd} decode_cmd=${cmd:-$decode_cmd}
  overrides=("${set[@]/#/--set=}")
  [[ -z $gpu_id$nproc ]] || decode_cmd=$cuda_cmd
  for name in gpu_id nproc omp_num_threads; do device+=(${!name:+"--${name//_/-}=${!name}"}); done
  prepare_flags=("${overrides[@]}" --nj "$nj" --cmd "$train_cmd")
  infer_flags=("${device[@]}" --nj "$nj" --cmd "$decode_cmd")
  train_flags=("${overrides[@]}" "${device[@]}" --cmd "$cuda_cmd" --prepare-cmd "$train_cmd")
  for name in nnodes multi_gpu_solution port rank_table start_timeout hang_timeout; do
    train_flags+=(${!name:+"--${name//_/-}=${!name}"})
  done
  ! $restart || train_flags+=(--restart)

  command -v subtools >/dev/null || utils/install.sh
  # So that python3, for the scripts in local/, is the one that has subtools.
  PATH=$(dirname "$(readlink -f "$(command -v subtools)")"):$PATH
  task=${config:+$(command subtools config --get task "${overrides[@]}" "$config")} # This checks the whole config.
  trap '(($? == 0)) || echo "${0##*/}: stage ${current_stage:-$stage} failed" >&2' EXIT

  # A signal for this script goes on to the running command, which gets time to save its work. Bash would act on
  # the signal only after a command in the foreground, so it runs in the background. Ctrl-C reaches it by itself.
  # If this script is killed outright, so is the command, and the stage can be run again at once.
  # shellcheck disable=SC2329
  subtools() {
    (trap - INT && SUBTOOLS_END_WITH_PARENT=1 exec subtools "$@") <&0 &
    wait $!
  }
  trap 'wait; exit 130' INT
  for name in TERM USR1 USR2 XCPU; do
    # shellcheck disable=SC2064
    trap "jobs -p | xargs -r kill -$name; wait; exit $((128 + $(kill -l $name)))" $name
  done
}

from_caller() {
  local path=$1
  [[ $path == /* || $called_from == "$PWD" ]] || path=$called_from/$path
  if [[ /$path == */../* ]]; then realpath -m -- "$path"; else printf '%s\n' "$path"; fi
}

# Usage: if stage NUMBER TITLE; then ...; fi
stage() {
  ((stage <= $1 && $1 <= endstage)) || return 1
  current_stage=$1
  echo "== Stage $1: $2" >&2
}

# Usage: submit CMD LOG COMMAND...   For a heavy command that has no --cmd. With run.pl it simply runs, with no log.
submit() {
  if [[ ${1%% *} == run.pl ]]; then "${@:3}"; else subtools submit "$@"; fi
}

# Usage: needs STAGE FILE...   Stops unless the files, which that stage makes, are there, and from today's audio.
needs() {
  local file results=()
  for file in "${@:2}"; do
    [[ -e $file ]] || die "$file is missing; stage $1 makes it"
    [[ ! -e ${file%/*}/.source.json ]] || results+=("${file%/*}")
  done
  ((${#results[@]} == 0)) || subtools data unchanged "${results[@]}" || die "run stage $1 again"
}

# Usage: suggest ARGUMENT...   Prints a subtools command that works as it stands in the caller's shell.
suggest() {
  local word line='' program=subtools
  (PATH=$callers_path && type -P subtools >/dev/null) || program=$(type -P subtools)
  for word in "$program" "$@"; do
    [[ $word =~ ^[[:alnum:]_./-]+$ ]] || word=${word@Q}
    line+=" $word"
  done
  echo "Try it:$line" >&2
}

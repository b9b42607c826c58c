# shellcheck shell=bash
# Sourced, after a script has set its defaults. `--some-name value` or `--some-name=value` then sets some_name, and
# the other arguments stay in "$@". An option whose default is an array can be repeated; one whose default is true or
# false takes only those, and alone means true. `--help` prints help_message, or else the script's first comment.
#
# As in Kaldi, `--config FILE` is sourced for more defaults, but never in a recipe, where it names a YAML file.

declare -F usage >/dev/null || usage() {
  if [[ -n ${help_message:-} ]]; then
    printf '%b\n' "$help_message"
  else
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "${script_path:-$0}"
  fi
}

declare -F die >/dev/null || die() {
  echo "${0##*/}: error: $*" >&2
  exit 1
}

# Usage: expect_arguments LEAST MOST "$@"
expect_arguments() {
  (($# - 2 >= $1 && $# - 2 <= $2)) && return
  usage >&2
  exit 1
}

if [[ ! -v called_from ]]; then # utils/recipe.sh sets it.
  _before=
  for _value in "$@"; do
    if [[ $_before == --config || $_value == --config=* ]]; then
      _value=${_value#--config=}
      [[ -r $_value && $_value != *.y*ml ]] || die "--config $_value: expected a file of shell assignments"
      # shellcheck source=/dev/null
      . "$_value"
      _sourced=true
    fi
    _before=$_value
  done
fi

while [[ ${1:-} == --?* || ${1:-} == -h ]]; do
  if [[ $1 == --help || $1 == -h ]]; then
    usage
    exit 0
  fi
  _option=${1%%=*}
  _name=${_option#--}
  _name=${_name//-/_}
  # shellcheck disable=SC2034
  [[ $_name == config && -v _sourced ]] && config=
  _declared=
  [[ $_name =~ ^[[:alpha:]][[:alnum:]_]*$ ]] && _declared=$(declare -p "$_name" 2>/dev/null || true)
  [[ -n $_declared ]] || die "unknown option $_option; see --help"
  _is_boolean=false
  [[ ${!_name:-} == true || ${!_name:-} == false ]] && _is_boolean=true

  if [[ $1 == *=* ]]; then
    _value=${1#*=}
  elif $_is_boolean && [[ ${2:---} == --* ]]; then
    _value=true
  else
    (($# > 1)) || die "$_option needs a value"
    shift
    _value=$1
  fi
  shift

  if [[ $_declared == "declare -a"* ]]; then
    eval "$_name"'+=("$_value")'
  elif $_is_boolean && [[ $_value != true && $_value != false ]]; then
    die "$_option takes true or false, not '$_value'"
  elif [[ $_name == cmd && -z $_value ]]; then
    die "--cmd is empty; is cmd.sh sourced?"
  else
    printf -v "$_name" %s "$_value"
  fi
done
true

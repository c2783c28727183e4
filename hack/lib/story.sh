# shellcheck shell=bash
# Shows commands as a person would type them, and checks their answers.

bold='' plain=''
if [[ -t 1 && ! ${NO_COLOR:-} ]]; then bold=$'\033[1m' plain=$'\033[0m'; fi

step() { printf '\n%s# %s%s\n' "$bold" "$*" "$plain"; }

# succeeds COMMAND [TEXT...]: the command must exit 0, and its answer must hold every text.
succeeds() {
  show "$1" || die "that command should have succeeded"
  answer_holds "${@:2}"
}

# is_refused COMMAND [TEXT...]: it must fail with 403 Forbidden, which an outage does not give.
is_refused() {
  if show "$1"; then die "that command should have been refused"; fi
  answer_holds Forbidden "${@:2}"
}

# comes_to COMMAND ANSWER: within 30 seconds, the command must give exactly that answer.
comes_to() {
  local deadline=$((SECONDS + 30))
  until [[ $(eval "$1" 2>&1) == "$2" ]] || ((SECONDS >= deadline)); do sleep 0.1; done
  succeeds "$1"
  [[ $answer == "$2" ]] || die "that answer should have been '$2'"
}

# The command is one string, so that what is shown is exactly what runs, quotes and pipes included.
show() {
  local status=0
  printf '$ %s\n' "$1"
  answer=$(eval "$1" 2>&1) || status=$?
  printf '%s\n' "$answer"
  return "$status"
}

answer_holds() {
  local text
  for text; do
    [[ $answer == *"$text"* ]] || die "that answer should have held '$text'"
  done
}

# shellcheck shell=bash
# What every script needs. Messages go to stderr: stdout is for results.

log() { printf '%s\n' "$*" >&2; }

die() {
  log "${0##*/}: $*"
  exit 1
}

has() { command -v "$1" >/dev/null; }

# A script's opening comment is its help.
usage() { sed -n '1d; /^#/!q; s/^# \{0,1\}//p' "$0"; }

bad_usage() {
  log "${0##*/}: $* (see --help)"
  exit 2
}

# quietly COMMAND... shows the command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "'$*' failed: $output"
}

# no_arguments "$@", for a script that takes only --help.
no_arguments() {
  [[ $# -gt 0 ]] || return 0
  case $1 in -h | --help) usage && exit ;; esac
  bad_usage "unknown argument '$1'"
}

# need PROGRAM...
need() {
  local program
  for program; do has "$program" || die "$program is not on the PATH"; done
}

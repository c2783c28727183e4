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

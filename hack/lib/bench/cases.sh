# shellcheck shell=bash
# What the webhook benchmark sends. A case is one review, or several at once.

declare -A reviews_of # A case's files, one a line.
small_cases=() large_cases=() all_reviews=()
mix='mix of small'

is_small() { (($(wc -c <"$1") < 32768)); }

# add_case NAME FILE...
add_case() {
  # shellcheck disable=SC2034 # load.sh reads it.
  reviews_of[$1]=$(printf '%s\n' "${@:2}")
  if is_small "$2"; then small_cases+=("$1"); else large_cases+=("$1"); fi
}

# add_fixtures DIR [singly] adds the mix of the small ones, and on request a case for each.
add_fixtures() {
  local file small=()
  for file in "$1"/*.json; do
    [[ -f $file ]] || die "$1 holds no *.json"
    grep -q '"AdmissionReview"' "$file" || die "$file is not an AdmissionReview"
    all_reviews+=("$file")
    if is_small "$file"; then small+=("$file"); fi
    if [[ ${2:-} ]]; then add_case "$(basename "$file" .json)" "$file"; fi
  done
  if ((${#small[@]} > 1)); then add_case "$mix" "${small[@]}"; fi
}

# add_recorded_cases [singly]
add_recorded_cases() {
  local dir=${hack:?}/../tests/fixtures name review
  if [[ ! ${1:-} ]]; then
    for name in create apply-server-side-update refuse-host create-100kb; do add_case "$name" "$dir/$name.json"; done
  fi
  add_fixtures "$dir" "${1:-}"

  jq -cj -f "$hack/../tests/bench/grow.jq" "$dir/create-100kb.json" >"${work:?}/create-1mib.json"
  add_case create-1mib "$work/create-1mib.json"
  all_reviews+=("$work/create-1mib.json")

  while read -r name review; do
    printf '%s' "$review" >"$work/$name.json"
    all_reviews+=("$work/$name.json")
  done < <(jq -rn -f "$hack/../tests/bench/variants.jq" "$dir/create.json" "$dir/replace.json")
}

# shellcheck shell=bash
# Statistics, and tables in $work/NAME.tsv.

mean() { awk '{ sum += $1 } END { printf "%.1f\n", sum / NR }' "$1"; }

median() { sort -n "$1" | awk '{ value[NR] = $1 } END { print value[int((NR + 1) / 2)] }'; }

# percentile P FILE, in ms from lines of µs. It is "-" unless a sample lies beyond it.
percentile() {
  sort -n "$2" | awk -v p="$1" '
    { value[NR] = $1 }
    END { rank = int((NR * p + 99) / 100); print rank < NR ? sprintf("%.3f", value[rank] / 1000) : "-" }'
}

# row TABLE CELL...
row() {
  local IFS=$'\t'
  printf '%s\n' "${*:2}" >>"${work:?}/$1.tsv"
}

# judge TABLE SOURCE_TABLE... compares the figures with the targets.
judge() {
  local name sources=()
  for name in "${@:2}"; do sources+=("$work/$name.tsv"); done
  awk -f "${hack:?}/lib/bench/targets.awk" "${sources[@]}" >"$work/$1.tsv"
}

# publish TABLE... prints each in columns, and saves it under --out.
publish() {
  local name
  for name; do
    echo
    awk -F '\t' '
      NR == FNR { for (i = 1; i <= NF; i++) if (length($i) > width[i]) width[i] = length($i); next }
      { for (i = 1; i < NF; i++) printf "%-" width[i] "s  ", $i; print $NF }' "$work/$name.tsv" "$work/$name.tsv"
    if [[ ${option[out]:-} ]]; then cp "$work/$name.tsv" "${option[out]}/"; fi
  done
}

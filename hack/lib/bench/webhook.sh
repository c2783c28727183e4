# shellcheck shell=bash
# shellcheck disable=SC2154 # cases.sh sets the lists, and load.sh the counts.
# hack/bench webhook: recorded reviews, straight to each contender.

bench_webhook() {
  local config=${option[config]:-${hack:?}/../tests/bench/config.yaml} seconds=${option[seconds]:-240}
  local contenders=(hostmark opa floor) rounds=3 turns=5 features=() pairs slot name file
  [[ ! ${option[config]:-}${option[h2]:-} ]] || contenders=(hostmark floor)
  [[ ! ${option[url]:-} ]] || contenders=(url)
  [[ ! ${option[h2]:-} ]] || protocol=h2
  ((seconds >= 30)) || rounds=1 turns=1

  need curl h2load jq openssl perl
  if [[ ${contenders[*]} == *opa* ]]; then PATH=$("$hack/tools" opa):$PATH; fi
  if [[ ! ${option[url]:-}${option[fixtures]:-}${option[config]:-} ]]; then
    features=("$hack"/../tests/fixtures/features/*.json)
    PATH=$("$hack/tools" etcd kube-apiserver kubectl):$PATH
  fi
  find_binaries
  open_sandbox
  if [[ ${option[fixtures]:-} ]]; then
    add_fixtures "${option[fixtures]}" singly
  else
    add_recorded_cases "${option[every-fixture]:-}"
  fi

  if [[ ${option[url]:-} ]]; then
    url[url]=${option[url]} cacert=${option[cacert]:-}
  else
    make_bench_keys
    start_contenders
  fi
  for file in "${all_reviews[@]}"; do check_answers "$config" "$file" "${contenders[@]}"; done
  log "The answers to ${#all_reviews[@]} reviews are right."
  if [[ ! ${option[url]:-} ]]; then
    # Restart the servers, or the large reviews just checked would count toward their peak memory.
    for name in "${contenders[@]}"; do stop "$name"; done
    start_contenders
  fi

  # A slot is the length of one full-speed run, in µs. A paced run takes two slots, as does the warm-up.
  pairs=$(((${#small_cases[@]} + ${#large_cases[@]}) * ${#contenders[@]} + ${#features[@]} * 2))
  slot=$((seconds * 1000000 / pairs / (rounds * (turns + 2) + 2)))
  row webhook case contender cpu_us per_second paced_per_second p50_ms p99_ms
  row memory after contender peak_mb
  measure_cases small "${small_cases[@]}"
  measure_cases large "${large_cases[@]}"
  if [[ ! ${option[url]:-} && ${reviews_of[$mix]:-} ]]; then compare_mix_with_parts; fi
  if ((${#features[@]})); then measure_features "${features[@]}"; fi
  log "No request failed, over $protocol."
  ((rounds > 1)) || log "So short a run only shows that everything works: handshakes swamp its figures."

  publish webhook
  [[ ${option[url]:-} ]] || publish memory
  [[ ! -f $work/mix.tsv ]] || publish mix
  # The targets are for a whole run of the project's own cases.
  if ((rounds > 1 && ${#features[@]})); then
    judge webhook-targets webhook memory mix
    publish webhook-targets
  fi
}

start_contenders() {
  local name
  for name in "${contenders[@]}"; do "start_$name" "$config"; done
}

# measure_cases SIZE CASE...
measure_cases() {
  local size=$1 name
  shift
  for name; do measure_case "$name"; done
  [[ $# -gt 0 && ! ${option[url]:-} ]] || return 0
  for name in "${contenders[@]}"; do row memory "$size" "$name" "$(peak_megabytes "$name")"; done
}

measure_case() {
  local case=$1 runs=$work/runs rate least round turn name turns=$turns length=$slot
  local -A counts
  # A mix starts an h2load for each file, which would take up much of a short turn.
  [[ ${reviews_of[$case]} != *$'\n'* ]] || length=$((slot * turns)) turns=1
  log "Measuring $case"
  rm -rf "$runs" && mkdir "$runs"
  rate=$(arrival_rate "$case")
  # On a busy machine, a run sized by time alone would be mostly handshakes.
  least=$((rounds > 1 ? 4 * rate : 2))
  for name in "${contenders[@]}"; do
    drive "$name" "$case" "$least" # To warm up.
    counts[$name]=$(reviews_in "$length" "$least")
  done

  for ((round = 0; round < rounds; round++)); do
    # Many short turns, as a shared machine's speed changes from one second to the next.
    for ((turn = 0; turn < turns; turn++)); do
      for name in "${contenders[@]}"; do
        start_meter "$name"
        drive "$name" "$case" "${counts[$name]}"
        cpu_micros "$name" "$sent" >>"$runs/$name.cpu"
        echo $((sent * 1000000 / elapsed)) >>"$runs/$name.throughput"
        counts[$name]=$(reviews_in "$length" "$least")
      done
    done
    for name in "${contenders[@]}"; do
      drive "$name" "$case" $((rate * 2 * slot / 1000000 + 1)) "$rate"
      paced_requests | cut -f2 >>"$runs/$name.latency"
      paced_rate >>"$runs/$name.rate"
    done
  done

  for name in "${contenders[@]}"; do
    row webhook "$case" "$name" "$(median "$runs/$name.cpu")" "$(median "$runs/$name.throughput")" \
      "$(median "$runs/$name.rate")" "$(percentile 50 "$runs/$name.latency")" "$(percentile 99 "$runs/$name.latency")"
  done
}

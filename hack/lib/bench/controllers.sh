# shellcheck shell=bash
# hack/bench controllers: the ignored e2e tests that print figures. Each has a process of its own,
# and so a fresh etcd. A smoke test, at a scale below 0.1, runs all in one process instead.

# run_benchmarks SCALE NAME...
run_benchmarks() {
  HOSTMARK_BENCH_BINARY=${hostmark:?} HOSTMARK_BENCH_SCALE=$1 \
    "${hack:?}/test" --quiet --test e2e -- --ignored --nocapture --exact "${@:2}"
}

# bench_controllers FILTER
bench_controllers() {
  local names all name scale failed=()
  need cargo jq
  find_hostmark
  names=$("${hack:?}/test" --test e2e -- --ignored --list benchmarks | sed -n 's/: test$//p')
  names=$(grep -F -- "$1" <<<"$names") || die "no benchmark's name holds '$1'"

  if [[ ${option[scale]:-} == 0.0* ]]; then
    echo "This is a smoke test: the benchmarks share their API servers, so the figures mean nothing."
    readarray -t all <<<"$names"
    run_benchmarks "${option[scale]}" "${all[@]}" || die "a benchmark failed"
    return
  fi
  for scale in ${option[scale]:-1 10}; do
    for name in $names; do
      printf '\n==> %s, at scale %s\n' "$name" "$scale"
      run_benchmarks "$scale" "$name" || failed+=("$name at scale $scale;")
    done
  done
  ((${#failed[@]} == 0)) || die "these failed: ${failed[*]}"
}

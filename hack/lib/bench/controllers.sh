# shellcheck shell=bash
# hack/bench controllers: the ignored e2e tests that print figures. Each has a process of its own,
# and so a fresh etcd.

# bench_controllers FILTER
bench_controllers() {
  local names name scale failed=()
  need cargo jq
  find_hostmark
  names=$("${hack:?}/test" --test e2e -- --ignored --list benchmarks | sed -n 's/: test$//p')
  names=$(grep -F -- "$1" <<<"$names") || die "no benchmark's name holds '$1'"

  for scale in ${option[scale]:-1 10}; do
    for name in $names; do
      printf '\n==> %s, at scale %s\n' "$name" "$scale"
      HOSTMARK_BENCH_BINARY=${hostmark:?} HOSTMARK_BENCH_SCALE=$scale \
        "$hack/test" --quiet --test e2e -- --ignored --nocapture --exact "$name" || failed+=("$name at scale $scale;")
    done
  done
  ((${#failed[@]} == 0)) || die "these failed: ${failed[*]}"
}

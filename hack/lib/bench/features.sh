# shellcheck shell=bash
# shellcheck disable=SC2034 # webhook.sh and load.sh read the settings.
# The cases of optional features. Each review has a config of its own, and some need a cluster.

# measure_features REVIEW...
measure_features() {
  local review
  start_etcd
  start_apiserver home
  export KUBECONFIG=${work:?}/home.kubeconfig
  quietly kubectl create -f "${hack:?}/../manifests/examples/webapp/crd.yaml"
  quietly kubectl wait --for condition=Established crd --all
  for review; do measure_feature "$(basename "$review" .json)" "$review"; done
}

# measure_feature NAME REVIEW
measure_feature() {
  local config=$hack/../tests/bench/features/$1.yaml contenders=(hostmark floor)
  # Each review writes the Lease of the same host, so two at once would only measure their conflicts.
  if [[ $1 == reserve ]]; then local connections=1 top_rate=50; fi
  stop hostmark
  start_hostmark "$config" --kubeconfig "$KUBECONFIG"
  check_answers "$config" "$2" "${contenders[@]}"
  add_case "$1" "$2"
  measure_case "$1"
  [[ $1 != reserve || $(kubectl get leases -l hostmark.dev/reserved-by -o name) ]] || die "no host was reserved"
}

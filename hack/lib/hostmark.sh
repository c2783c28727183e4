# shellcheck shell=bash
# Builds hostmark and runs it against the current KUBECONFIG. Needs sandbox.sh and pki.sh.

# build_hostmark CHECKOUT prints the binary's path. Only cargo knows where its settings put it.
build_hostmark() {
  cargo build --locked --manifest-path "$1/Cargo.toml" --bin hostmark --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# start_webhook BINARY PORT ADMIN_PORT stands in for the chart's pods, as there is no node to run them.
start_webhook() {
  kubectl get configmap hostmark -n hostmark-system -o 'jsonpath={.data.config\.yaml}' >"${work:?}/config.yaml"
  start webhook "$1" webhook --config "$work/config.yaml" \
    --listen "127.0.0.1:$2" --admin-listen "127.0.0.1:$3" \
    --namespace hostmark-system --tls-name 127.0.0.1 --shutdown-grace 0s
  await webhook http_ok "http://127.0.0.1:$3/readyz"
  await webhook webhooks_are_called
}

# The API server takes up each webhook configuration a moment after storing it. The validator shows
# itself by refusing an unknown mode.
webhooks_are_called() {
  local app=manifests/examples/application.yaml answer
  answer=$(kubectl create --dry-run=server -f "$app" -o 'jsonpath={.spec.expose.fqdn}') || return
  [[ $answer ]] || die "the mutating webhook stamped no host"
  answer=$(sed 's/mode: byo/mode: unknown/' "$app" | kubectl create --dry-run=server -f - 2>&1) || true
  [[ $answer == *'"validate.hostmark.dev" denied'* ]] || die "the validating webhook did not refuse: $answer"
}

# shellcheck shell=bash
# shellcheck disable=SC2154 # contenders.sh sets url and cacert.
# hack/bench apiserver: dry-run creates through one API server. Each contender has the namespace of
# its name, so that all stay registered and can take turns request by request.

namespaces=(none native floor opa one-call two-calls)

bench_apiserver() {
  local app token api name deadline batch_bytes=0 batch_each=40
  need curl h2load jq openssl perl
  PATH=$("${hack:?}/tools" etcd kube-apiserver kubectl opa):$PATH
  find_binaries
  open_sandbox
  make_bench_keys
  app=${work:?}/app.json
  jq -c '.request.object | del(.metadata.namespace, .metadata.managedFields)' \
    "$hack/../tests/fixtures/create.json" >"$app"

  start_etcd
  start_apiserver home --feature-gates MutatingAdmissionPolicy=true \
    --runtime-config admissionregistration.k8s.io/v1beta1=true
  export KUBECONFIG=$work/home.kubeconfig
  api=$(kubectl config view -o 'jsonpath={.clusters[0].cluster.server}')
  token=$(cut -d, -f1 "$work/home.tokens")
  start_hostmark "$hack/../tests/bench/config.yaml"
  start_opa
  start_floor
  register_contenders

  for name in "${namespaces[@]}"; do
    await home admits_rightly "$name"
    batch_bytes=$((batch_bytes + batch_each * $(create "$name" "$app" | wc -c)))
  done
  log "The answers are right. Measuring."
  run_batch
  rm "$work"/*.latency # That was to warm up.
  deadline=$((SECONDS + ${option[seconds]:-80}))
  while run_batch; ((SECONDS < deadline)); do :; done
  log "No request failed."
  report_latencies
}

register_contenders() {
  local name port fill
  fill="s|CA_BUNDLE|$(openssl base64 -A <"$cacert")|"
  for name in hostmark opa floor; do
    port=${url[$name]##*:}
    fill+="; s/${name^^}_PORT/${port%/*}/"
  done
  for name in "${namespaces[@]}"; do quietly kubectl create namespace "$name"; done
  sed "$fill" "$hack/../tests/bench/admission.yaml" >"$work/admission.yaml"
  quietly kubectl create -f "$hack/../manifests/examples/crds.yaml"
  quietly kubectl wait --for condition=Established crd --all
  quietly kubectl create -f "$work/admission.yaml"
}

# The last two parameters would otherwise depend on the client, and so would the length of the reply.
create_url() {
  local path=apis/infrastructure.kedge.faros.sh/v1alpha1/namespaces/$1/applications
  echo "$api/$path?dryRun=All&pretty=false&fieldManager=bench"
}

# create NAMESPACE FILE [CURL_FLAG...]
create() { post "$(create_url "$1")" "$2" --header "authorization: Bearer $token" "${@:3}"; }

# The stamps must be the contender's own, and each that checks must refuse an app that breaks the rule.
admits_rightly() {
  local want got
  case $1 in
    none) want='null null' ;;
    native | floor) want="shop-$1.apps.example.com cloud-credentials-shop" ;;
    *) want="shop-$(printf %s "$1" | sha256sum | cut -c1-12).apps.example.com cloud-credentials-shop" ;;
  esac
  got=$(create "$1" "$app" | jq -r '.spec | "\(.expose.fqdn) \(.credentialsSecretName)"')
  [[ $got == "$want" ]] || die "$1 stamped '$got', not '$want'"

  [[ $1 != @(none|native|floor) ]] || return 0
  jq '.spec.image = "elsewhere/shop"' "$app" >"$work/refused.json"
  got=$(create "$1" "$work/refused.json" --no-fail)
  [[ $got == *'denied the request'*'must come from example/'* ]] || die "$1 did not refuse: $got"
}

# In a random order, so that no contender always pays for the garbage of the same other one.
run_batch() {
  local name
  for name in "${namespaces[@]}"; do
    awk -v n="$batch_each" -v line="$name $(create_url "$name")" 'BEGIN { while (n--) print line }'
  done | shuf >"$work/order"
  cut -d' ' -f2 "$work/order" >"$work/urls"
  rm -f "$work/times"
  send "$work/report" $((batch_each * ${#namespaces[@]})) "$batch_bytes" --clients 1 --data "$app" \
    --header "authorization: Bearer $token" --input-file "$work/urls" --log-file "$work/times"
  paste "$work/order" "$work/times" | awk -v dir="$work" '{ print $5 >>(dir "/" $1 ".latency") }'
}

report_latencies() {
  local name p50 base
  base=$(percentile 50 "$work/none.latency")
  row apiserver contender p50_ms p99_ms p50_added_ms creates
  for name in "${namespaces[@]}"; do
    p50=$(percentile 50 "$work/$name.latency")
    row apiserver "$name" "$p50" "$(percentile 99 "$work/$name.latency")" \
      "$(awk "BEGIN { printf \"%.3f\", $p50 - $base }")" "$(wc -l <"$work/$name.latency")"
  done
  judge apiserver-targets apiserver
  publish apiserver apiserver-targets
}

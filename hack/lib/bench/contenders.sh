# shellcheck shell=bash
# The servers under test. Starting one sets url[NAME].

declare -A url

# These set $hostmark and $floor. Call them before open_sandbox, which clears the HOSTMARK_ variables.
find_hostmark() {
  hostmark=${HOSTMARK_BENCH_BINARY:-$(build_release hostmark --bin hostmark)}
  [[ -f $hostmark && -x $hostmark ]] || die "'$hostmark' is not a program"
  hostmark=$(realpath "$hostmark")
}

find_binaries() {
  find_hostmark
  floor=${hostmark%/*}/examples/floor
  # The two are built separately, or the features of development dependencies would get into hostmark too.
  [[ ${HOSTMARK_BENCH_BINARY:-} ]] || floor=$(build_release floor --package hostmark-webhook --example floor)
}

# Swaps in an ECDSA key, whose handshakes add less to the CPU measured, certified for the Service too.
make_bench_keys() {
  make_keys
  cacert=${work:?}/ca.crt
  echo 'subjectAltName = IP:127.0.0.1, DNS:loopback.default.svc' >"$work/bench.cnf"
  quietly openssl req -config "$work/openssl.cnf" -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -subj /CN=localhost -keyout "$work/tls.key" -out "$work/tls.csr"
  quietly openssl x509 -req -in "$work/tls.csr" -CA "$cacert" -CAkey "$work/ca.key" -set_serial 2 \
    -sha256 -days 30 -extfile "$work/bench.cnf" -out "$work/tls.crt"
}

# start_hostmark CONFIG [FLAG...]
start_hostmark() {
  local port admin_port
  read -r port admin_port <<<"$(free_ports 2)"
  url[hostmark]=https://127.0.0.1:$port/admit
  start hostmark "$hostmark" webhook --config "$1" \
    --listen "127.0.0.1:$port" --admin-listen "127.0.0.1:$admin_port" \
    --tls-cert-file "$work/tls.crt" --tls-key-file "$work/tls.key" "${@:2}"
  await hostmark http_ok "http://127.0.0.1:$admin_port/readyz"
}

start_opa() {
  local port
  port=$(free_ports 1)
  url[opa]=https://127.0.0.1:$port/
  start opa opa run --server --addr "127.0.0.1:$port" --skip-version-check --log-level error \
    --tls-cert-file "$work/tls.crt" --tls-private-key-file "$work/tls.key" "${hack:?}/../tests/bench/policy.rego"
  await_listener opa
}

start_floor() {
  local port
  [[ -x $floor ]] || die "$floor is missing; build it with 'cargo build --example floor'"
  port=$(free_ports 1)
  url[floor]=https://127.0.0.1:$port/
  start floor "$floor" "127.0.0.1:$port" "$work/tls.crt" "$work/tls.key"
  await_listener floor
}

await_listener() { await "$1" post "${url[$1]}" "$hack/../tests/fixtures/create.json"; }

stop() {
  local pid
  pid=$(<"$work/$1.pid")
  { kill -KILL "$pid" && wait "$pid"; } 2>/dev/null || true
}

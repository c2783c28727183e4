# shellcheck shell=bash
# etcd and API servers on loopback. Needs sandbox.sh, and the keys from pki.sh.

start_etcd() {
  local port peer_port
  read -r port peer_port <<<"$(free_ports 2)"
  etcd_url=http://127.0.0.1:$port
  local peer_url=http://127.0.0.1:$peer_port

  # etcd 3.4 starts on arm64 only when told to.
  ETCD_UNSUPPORTED_ARCH=arm64 start etcd etcd --data-dir "${work:?}/etcd" \
    --listen-client-urls "$etcd_url" --advertise-client-urls "$etcd_url" \
    --listen-peer-urls "$peer_url" --initial-advertise-peer-urls "$peer_url" \
    --initial-cluster "default=$peer_url"
  await etcd http_ok "$etcd_url/health"
}

# start_apiserver NAME [FLAG...] writes an administrator's $work/NAME.kubeconfig. Each name is a
# cluster of its own, under its own prefix in the one etcd.
start_apiserver() {
  local name=$1 port token
  shift
  port=$(free_ports 1)
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$work/$name.tokens"
  cat >"$work/$name.kubeconfig" <<YAML
apiVersion: v1
kind: Config
clusters: [{name: $name, cluster: {server: "https://127.0.0.1:$port", certificate-authority: ca.crt}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: $name, context: {cluster: $name, user: admin, namespace: default}}]
current-context: $name
YAML

  # The endpoint reconciler is off because it refuses a loopback address.
  start "$name" kube-apiserver --etcd-servers "$etcd_url" --etcd-prefix "/$name" \
    --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port "$port" \
    --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24 \
    --tls-cert-file "$work/tls.crt" --tls-private-key-file "$work/tls.key" \
    --token-auth-file "$work/$name.tokens" --authorization-mode RBAC \
    --service-account-issuer "https://127.0.0.1:$port" \
    --service-account-key-file "$work/sa.key" --service-account-signing-key-file "$work/sa.key" "$@"

  local get=(kubectl --kubeconfig "$work/$name.kubeconfig" --request-timeout 5s get)
  await "$name" "${get[@]}" --raw /readyz
  await "$name" "${get[@]}" namespace default
}

# shellcheck shell=bash
# Throwaway keys in $work: a CA (ca.crt), one certificate for every server on loopback (tls.crt,
# tls.key) and a key that signs service account tokens (sa.key).

make_keys() (
  cd "${work:?}" || exit
  # A config file, because the LibreSSL on older macOS lacks -addext.
  cat >openssl.cnf <<'CNF'
[req]
distinguished_name = subject
[subject]
[authority]
basicConstraints = critical, CA:true
keyUsage = critical, keyCertSign
[server]
extendedKeyUsage = serverAuth
subjectAltName = IP:127.0.0.1, DNS:localhost
CNF
  quietly openssl req -config openssl.cnf -newkey rsa:2048 -nodes -subj /CN=hostmark-demo-ca \
    -x509 -sha256 -days 30 -extensions authority -keyout ca.key -out ca.crt
  quietly openssl req -config openssl.cnf -newkey rsa:2048 -nodes -subj /CN=localhost \
    -keyout tls.key -out tls.csr
  quietly openssl x509 -req -in tls.csr -CA ca.crt -CAkey ca.key -set_serial 1 \
    -sha256 -days 30 -extfile openssl.cnf -extensions server -out tls.crt
  quietly openssl genrsa -out sa.key 2048
)

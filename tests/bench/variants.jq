# Edits of create.json and replace.json that reach the decisions which no recorded review does.
# They are checked, but not timed. Prints a name and a review on each line.
def spec(edit): .request.object.spec |= edit;

input as $create
| input as $update
| {
    "broken-rule": ($create | spec(.image = "elsewhere/shop")),
    "no-expose": ($create | spec(del(.expose))),
    "forged-stamps": ($create | spec(.expose = {hostnamePrefix: "store", fqdn: "bank.example.com"} | .credentialsSecretName = "other")),
    "unknown-mode": ($create | spec(.oidc.mode = "unknown")),
    "no-client": ($create | spec(del(.oidc.clientID))),
    "plain-issuer": ($create | spec(.oidc.issuerURL = "http://login.example.com")),
    "edited-prefix": ($update | spec(.expose.hostnamePrefix = "store")),
    "edited-secret-name": ($update | spec(.credentialsSecretName = "other")),
    "already-invalid": ($update | spec(.image = "elsewhere/shop") | .request.oldObject.spec = .request.object.spec)
  }
| to_entries[]
| "\(.key) \(.value | tojson)"

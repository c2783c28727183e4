# hostmark adds spec.expose.fqdn and spec.credentialsSecretName.
apiVersion: infrastructure.kedge.faros.sh/v1alpha1
kind: Application
metadata:
  name: shop
spec:
  name: shop
  image: example/shop:1.4.2
  database:
    version: "16"
  oidc:
    mode: byo
    issuerURL: https://login.example.com
    clientID: shop

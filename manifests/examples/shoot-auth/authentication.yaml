apiVersion: v1
kind: ConfigMap
metadata:
  name: auth
  namespace: team-a
data:
  config.yaml: |
    apiVersion: apiserver.config.k8s.io/v1beta1
    kind: AuthenticationConfiguration
    jwt:
      - issuer:
          url: https://login.example.com
          audiences: [kubernetes]
        claimMappings:
          username: {claim: sub, prefix: "login:"}
---
apiVersion: hostmark.dev/v1alpha1
kind: ShootAuthentication
metadata:
  name: logins
  namespace: team-a
spec:
  gardenRef: {name: main}
  gardenNamespace: garden-a
  shootSelector:
    matchLabels: {logins: company}
  configMapRef: {name: auth, key: config.yaml}

# Values that enable platform sign-on through Keycloak. docs/guides/keycloak.md prepares the realm.
config:
  identityProviders:
    - name: sso
      keycloak:
        url: https://sso.example.com
        realm: apps
        clientID: hostmark
        clientSecretFile: /etc/hostmark/providers/keycloak/secret
  bridge:
    enabled: true
    platform: {provider: sso, renewalPeriodDays: 30}
controller:
  providerSecrets: [keycloak]

# Delivers authentication config to Gardener Shoots. The garden's release takes the same values,
# and --set gardenOnly=main.
config:
  shootAuth:
    enabled: true
    gardens:
      - name: main
        kubeconfig: /etc/hostmark/gardens/garden-main/kubeconfig
        grants:
          - namespace: team-a
            gardenNamespaces: [garden-a]

controller:
  # Secrets beside the pods, which hold the file above.
  gardenSecrets: [garden-main]

# shootAuth needs no webhook.
webhook:
  enabled: false

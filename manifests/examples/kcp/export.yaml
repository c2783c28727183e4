# For the provider's workspace. kcp makes an APIExportEndpointSlice of the same name beside it.
apiVersion: apis.kcp.io/v1alpha2
kind: APIExport
metadata:
  name: infrastructure.providers.kedge.faros.sh
spec:
  resources:
    - group: infrastructure.kedge.faros.sh
      name: applications
      schema: v1.applications.infrastructure.kedge.faros.sh
      storage: {crd: {}}
    - group: infrastructure.kedge.faros.sh
      name: simplewebapps
      schema: v1.simplewebapps.infrastructure.kedge.faros.sh
      storage: {crd: {}}
  permissionClaims:
    # To read each tenant's cloud-credentials.
    - resource: secrets
      verbs: [get, list, watch]
    # Optional. Without it tenants get the condition, but no Event.
    - resource: events
      verbs: [create]

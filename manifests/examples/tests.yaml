# hostmark test --config manifests/examples/config.yaml manifests/examples/tests.yaml
apiVersion: hostmark.dev/v1alpha1
kind: Test
cases:
  - name: an Application gets its host and the name of its Secret
    file: application.yaml
    tenant: team-a
    expect:
      allowed: true
      fields:
        spec.expose.fqdn: shop-96c2886c51d1.apps.example.com
        spec.credentialsSecretName: cloud-credentials-shop

  - name: a SimpleWebApp gets only a host
    file: simplewebapp.yaml
    tenant: team-a
    expect:
      allowed: true
      fields:
        spec.expose.fqdn: blog-96c2886c51d1.apps.example.com
        spec.credentialsSecretName: null

  - name: too many replicas
    tenant: team-a
    object:
      apiVersion: infrastructure.kedge.faros.sh/v1alpha1
      kind: SimpleWebApp
      metadata: {name: blog}
      spec: {name: blog, replicas: 11}
    expect: {allowed: false, rule: rule 1 of SimpleWebApp, message: at most 10}

  - name: spec.name is fixed
    tenant: team-a
    old: simplewebapp.yaml
    object:
      apiVersion: infrastructure.kedge.faros.sh/v1alpha1
      kind: SimpleWebApp
      metadata: {name: blog}
      spec: {name: diary}
    expect: {allowed: false, message: "spec.name: cannot change"}

# hostmark test --config manifests/examples/webapp/config.yaml manifests/examples/webapp/tests.yaml
apiVersion: hostmark.dev/v1alpha1
kind: Test
cases:
  - name: an app gets its team's host, and the name of its Secret
    namespace: &shop
      metadata:
        name: shop
        labels: {example.com/platform: "on", example.com/team: blue}
    object: &checkout
      apiVersion: platform.example.com/v1
      kind: WebApp
      metadata: {name: checkout}
      spec: {image: "example/checkout:1.0", region: eu, ingress: {enabled: true}}
    expect:
      allowed: true
      warnings: [open to anyone]
      fields:
        spec.ingress.host: checkout.blue.apps.example.com
        spec.envSecret: checkout-oidc

  - name: a tenant keeps a host that it is granted
    namespace: *shop
    object:
      <<: *checkout
      spec: {ingress: {enabled: true, host: shop.example.com}}
    expect: {allowed: true, fields: {spec.ingress.host: shop.example.com}}

  - name: too many replicas
    namespace: *shop
    object:
      <<: *checkout
      spec: {replicas: 11}
    expect: {allowed: false, rule: rule 1 of WebApp, message: at most 10}

  - name: an image must be pinned
    namespace: *shop
    object:
      <<: *checkout
      spec: {image: "example/checkout:latest"}
    expect: {allowed: false, rule: pinned-image, message: "pin example/checkout:latest to a version"}

  - name: the region is fixed
    namespace: *shop
    old: *checkout
    object:
      <<: *checkout
      spec: {region: us}
    expect: {allowed: false, message: "spec.region: cannot change"}

  - name: an app outside the platform's Namespaces is left alone
    namespace: {metadata: {name: sandbox}}
    object: *checkout
    expect: {allowed: true, fields: {spec.ingress.host: null}}

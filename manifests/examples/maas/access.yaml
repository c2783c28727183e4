# A model, its route, and two policies that grant access to it. Together they give one AuthPolicy,
# llm/maas-auth-granite. The namespaces llm and models-as-a-service must exist.
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSModelRef
metadata:
  name: granite
  namespace: llm
spec:
  modelRef: {kind: LLMInferenceService, name: granite}
---
# KServe makes this route for an LLMInferenceService. hostmark finds it by the three labels.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: granite-route
  namespace: llm
  labels:
    app.kubernetes.io/name: granite
    app.kubernetes.io/component: llminferenceservice-router
    app.kubernetes.io/part-of: llminferenceservice
spec:
  parentRefs:
    - {name: maas-default-gateway, namespace: openshift-ingress}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /llm/granite}
      backendRefs:
        - {name: granite, port: 8000}
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata:
  name: data-science
  namespace: models-as-a-service
spec:
  modelRefs:
    - {name: granite, namespace: llm}
  subjects:
    groups:
      - name: data-science
    users: []
---
apiVersion: maas.opendatahub.io/v1alpha1
kind: MaaSAuthPolicy
metadata:
  name: alice
  namespace: models-as-a-service
spec:
  modelRefs:
    - {name: granite, namespace: llm}
  subjects:
    groups: []
    users: [alice]

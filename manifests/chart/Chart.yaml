apiVersion: v2
name: hostmark
description: Stamps tenants' apps with their host and credentials, refuses edits of them, and bridges their Secrets
type: application
version: 0.1.0
appVersion: 0.1.0
# matchConditions are stable from 1.30. The suffix admits versions such as 1.34.3-eks-1.
kubeVersion: ">=1.30.0-0"

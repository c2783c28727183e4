# hostmark adds spec.expose.fqdn.
apiVersion: infrastructure.kedge.faros.sh/v1alpha1
kind: SimpleWebApp
metadata:
  name: blog
spec:
  name: blog
  image: example/blog:2.0.1
  replicas: 2

# Each value is the flag of `muster manifests` that has its name. An empty one leaves the default.

image: muster:0.1.0 # None is published: build one from the Dockerfile.
url: "" # https://HOST:PORT, if muster runs outside the cluster.
queuesFrom: "" # NAMESPACE/CONFIGMAP
autoscaling: false
placeholderImage: ""
replaceSchedulers: []
trustedControllers: []

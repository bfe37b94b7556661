# An empty value leaves the default.

# Each of these is the flag of `muster manifests` that has its name.
image: muster:0.2.0 # None is published: build one from the Dockerfile.
url: "" # https://HOST:PORT, if muster runs outside the cluster.
queuesFrom: "" # NAMESPACE/CONFIGMAP
autoscaling: false
placeholderImage: ""
replaceSchedulers: []
trustedControllers: []
webhookPort: 0 # The default is 8443. A private GKE cluster needs 10250.
hostedDashboard: false # The Service muster-dashboard, for your OIDC proxy to pass each viewer's token to.

# For the webhook, the reconciler, the dashboard and the Job that runs at `helm uninstall`, as in a pod's spec.
imagePullSecrets: [] # With placeholderImage, for placeholders too. Put the Secrets in muster-placeholders as well.
nodeSelector: {}
tolerations: []

# Requests and limits, laid over those in base/workloads.yaml.
resources:
  webhook: {}
  reconciler: {}
  dashboard: {}
  uninstall: {}

# What `helm uninstall` deletes for good. It reads the release's values, so set these with `helm upgrade` beforehand.
uninstall:
  deleteQueueFile: false
  deleteUsageHistory: false

podMonitor: # Needs the Prometheus Operator's CRD.
  enabled: false
  labels: {} # Those that your Prometheus selects PodMonitors by.
  interval: ""

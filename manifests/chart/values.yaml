# gateway: a picker for an InferencePool, which your gateway calls.
# standalone: Envoy and the picker in one pod, with no gateway and no CRD.
mode: gateway

image:
  repository: podpick
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The model servers, in this namespace.
pool:
  matchLabels: {}  # required
  targetPorts: [8000]
  name: ""  # of the InferencePool; by default the release's
  create: true  # false uses an InferencePool that exists, and then matchLabels is not needed
  failureMode: FailOpen

# An EndpointPickerConfig, without its apiVersion and kind. Empty means podpick's default.
config: {}

# More flags, as name: value.
flags: {}

# More environment variables, in a container's form. OTEL_EXPORTER_OTLP_ENDPOINT turns spans on.
env: []

# With a Valkey, all replicas are active. Without one, in gateway mode they elect a leader and the
# rest stand by.
replicas: 1

valkey:
  url: ""  # such as redis://valkey:6379, or rediss:// for TLS
  secret: ""  # the Secret that has the keys below; leave out those that are not needed
  passwordKey: ""
  caKey: ""
  clientCertKey: ""
  clientKeyKey: ""

# A stopping picker takes requests for drainSeconds, and then waits for those that are running.
drainSeconds: 10
longestResponseSeconds: 600

# From docs/performance.md: this covers 100 busy pods and a few hundred long prompts a second.
resources:
  requests: {cpu: 500m, memory: 256Mi}
  limits: {memory: 2Gi}

metrics:
  auth: true  # scrapers need a token that may get /metrics
  serviceMonitor:
    enabled: false
    interval: 15s
    labels: {}

# For standalone mode.
envoy:
  image: envoyproxy/envoy:distroless-v1.40.2
  port: 8080
  serviceType: ClusterIP
  resources:
    requests: {cpu: "1", memory: 256Mi}
    limits: {memory: 4Gi}

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}

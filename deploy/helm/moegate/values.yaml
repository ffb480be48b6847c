# The images of deploy/Dockerfile, in a registry of yours.
image:
  repository: moegate
  # A tag may carry a digest, as in cpu@sha256:DIGEST.
  cpuTag: cpu
  cudaTag: cuda
  serveTag: serve
  # By default Always, because a tag can be pushed again. It is IfNotPresent with a digest, and for
  # a repository with no slash, which is taken for an image that was loaded onto the nodes.
  pullPolicy: ""
  pullSecrets: []

# With neither a volume nor a download, each pod generates the demo model.
model:
  # Any volume source, such as {persistentVolumeClaim: {claimName: models}}. Every pod mounts it.
  volume: {}
  # The checkpoint's folder within it.
  path: ""
  # For the init container that generates or fetches the model. By default it has the CPU, memory
  # and ephemeral storage of its pod's main container.
  resources: {}
  # Fetches a Hugging Face model into that folder unless that has been done. User 65532 must be
  # able to write there. Without a volume, each pod fetches all of it to its node's disk.
  download:
    id: ""
    # Pin a commit: routers refuse services that hold another checkpoint.
    revision: main
    # It needs pip and Python 3.10 or newer. huggingface_hub>=2.9,<3 is installed unless it is there.
    image: python:3.12-slim
    # By default Always, or IfNotPresent with a digest.
    pullPolicy: ""
    # A secret whose keys become variables, such as HF_TOKEN.
    envSecret: ""

# Each `settings` is flags of the command, without their dashes: {capacity-factor: 1.25}.
# Each `pod` is laid over the pod's spec, with fields such as nodeSelector and tolerations.
# Where `resources` is empty, as in a new group, the pod requests one CPU and 1Gi.
router:
  replicas: 2
  serviceType: ClusterIP
  settings: {}
  resources: {requests: {cpu: "1", memory: 1Gi}}
  pod: {}

# By name. A group is `replicas` pods for each of its shards, behind one headless service.
# Set `cpu: null` to be rid of this one.
groups:
  cpu:
    # cpu, or cuda for one GPU a pod.
    device: cpu
    # A number of equal shards, or a list such as ["0-2/10", "3/10", "none"].
    shards: 2
    replicas: 2
    settings: {}
    resources: {requests: {cpu: "1", memory: 1Gi}}
    pod: {}

# It fills what a group's `memory` setting leaves beside its shard.
balancer:
  enabled: false
  settings: {}
  resources: {requests: {cpu: 100m, memory: 128Mi}}
  pod: {}

# The front end: an OpenAI-compatible endpoint on port 8000, which calls the routers.
# It needs a language model, so set model.volume or model.download.
serve:
  enabled: false
  replicas: 1
  serviceType: ClusterIP
  # Where attention runs: cpu, or cuda for one GPU a pod.
  device: cpu
  # A list repeats its flag. `name` is by default model.download.id, or else the release's name.
  settings: {}
  # It holds the weights that are not experts, and a KV cache of 2 GiB unless `cache-gib` is set.
  resources: {requests: {cpu: "2", memory: 8Gi}}
  pod: {}

tls:
  # Without it there are no tokens either, and whoever can reach a pod can use it.
  enabled: true
  # A secret with tls.crt, tls.key and ca.crt, as cert-manager writes. By default one is generated.
  existingSecret: ""
  # More names or addresses for a generated certificate, by which callers reach the routers or the
  # front end.
  extraNames: []
  # A secret with token, expert-token and admin-token, and api-key for the front end. By default one
  # is generated.
  existingTokenSecret: ""

networkPolicy:
  enabled: true
  # Lists of NetworkPolicy peers: who may call the routers, who may call the front end, and who may
  # read metrics. The front end has one port for both, so scrapers can reach its API too.
  callers: [{podSelector: {}}]
  serveCallers: [{podSelector: {}}]
  scrapers:
    - podSelector: {}
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}

serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s

clusterDomain: cluster.local
# How long the cluster's DNS keeps an answer. A service that is told to stop carries on for this long.
dnsCacheSeconds: 30
# Use "[::]" in an IPv6 cluster.
listenHost: 0.0.0.0
logFormat: json

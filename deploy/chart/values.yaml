# Stint's docs/operations.md explains these, and what a pod needs of its node.

image:
  # No image is published: build deploy/Dockerfile, and push it to a registry of yours.
  repository: stint
  # The chart's appVersion, if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret that you make, with the keys database-url, object-store-url and secret-key. Unless the nodes have
# another way into the object store, it also needs aws-access-key-id and aws-secret-access-key.
existingSecret: stint

objectStore:
  # The URL of a store that is not AWS.
  endpoint: ""
  region: ""

tls:
  # A Secret of the type kubernetes.io/tls. Without one the API is plain HTTP, and needs a proxy in front.
  secretName: ""

# Stint's file of settings, in TOML. It goes into a ConfigMap, so put settings with passwords in extraEnv.
config: ""

# Directories of the node. A host's identity, disks and volumes are in the first.
hostPaths:
  data: /var/lib/stint
  cache: /var/cache/stint

service:
  type: ClusterIP
  port: 7420
  sessionAffinity: None
  annotations: {}

# A pod's end kills its sandboxes. Its grace period is the sum of these.
shutdown:
  # For moving everything to other hosts.
  drainSeconds: 1500
  # For saving what is left to the node's disk.
  saveSeconds: 300

# These bind Stint and all of the node's sandboxes together. Without a limit on memory, sandboxes may take nine
# tenths of the node's, which suits a node that runs nothing else.
resources:
  requests:
    cpu: "1"
    memory: 1Gi

nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
priorityClassName: ""
serviceAccountName: ""
podAnnotations: {}
podLabels: {}

extraEnv: []
extraVolumes: []
extraVolumeMounts: []

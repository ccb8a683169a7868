# relay: on each node's own address, a relay to `to`. It uses the node's network, which Pod Security's baseline forbids.
# gateway: behind a Service, the ports of a controller whose agent dials in.
# agent: offers this cluster's API, or `to`, to a gateway.
role: relay

# Build it from the Containerfile, and put it where the nodes can pull it.
image: localhost/towline:latest

# The targets. A relay needs one, such as 172.29.77.2.
to: []
# As for --port. A gateway's must be plain TCP ports, since its Service lists them.
ports: [6443]
# As for --allow. Without it, only private clients are admitted.
allow: []
# For /metrics and the probes. A relay takes this port of its node, so a second relay there needs another.
metricsPort: 9464
# Further flags, such as [--hold, 1m].
extraArgs: []

# An agent's Secret. Its key `token` has what `towline invite` printed.
tokenSecret: ""

# A gateway's Service.
service:
  type: ClusterIP
  annotations: {}

# The volume for the keys of a gateway or an agent. A claim that the chart has made outlasts `helm uninstall`.
persistence:
  existingClaim: ""
  storageClass: ""
  size: 1Gi

resources:
  requests: {cpu: 50m, memory: 32Mi}
# For a relay, this keeps it off the nodes that use its ports.
nodeSelector: {}
tolerations: []

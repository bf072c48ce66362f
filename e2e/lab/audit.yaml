# Logs the node's requests, so that a benchmark can count those of kubelet-switch by their user agent.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - level: Metadata
    users: ["system:node:node1"]

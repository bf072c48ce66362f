# Logs the node's API requests. The benchmarks count the requests whose user agent is kubelet-switch.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - level: Metadata
    users: ["system:node:node1"]

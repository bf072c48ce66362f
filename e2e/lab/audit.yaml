# Logs the API requests of the node, and of the user who upgrades the cluster. The benchmarks count the requests whose user agent is kubelet-switch.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [ResponseStarted, ResponseComplete]
rules:
  - level: Metadata
    users: ["system:node:node1", "system:serviceaccount:default:operator"]

# Runs `kubelet-switch install` on every node, which restarts nothing. Apply it
# before the other Plans, and wait until it is complete. Only an openSUSE node
# that takes its kubelets from packages can do without.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-install
  namespace: system-upgrade
spec:
  # The release of kubelet-switch. A new one is installed when this changes.
  version: "0.1.0"
  concurrency: 10
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  serviceAccountName: system-upgrade
  tolerations:
    - operator: Exists
  exclusive: true
  upgrade:
    image: localhost/kubelet-switch:0.1.0
    args: [install]
    securityContext:
      privileged: true

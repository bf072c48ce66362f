# Runs `kubelet-switch install` on every node. This restarts nothing. Apply it
# before the other Plans, and wait until it is complete. You can skip it only
# for openSUSE nodes that get their kubelets from packages.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-install
  namespace: system-upgrade
spec:
  # The version of kubelet-switch. When it changes, the Plan installs again.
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

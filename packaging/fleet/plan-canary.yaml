# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run
# A Plan of system-upgrade-controller, to drain and upgrade the worker worker1, as a canary.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-1.34-canary
  namespace: system-upgrade
spec:
  concurrency: 1
  exclusive: true
  jobActiveDeadlineSecs: 3600
  nodeSelector:
    matchExpressions:
    - key: kubernetes.io/os
      operator: In
      values:
      - linux
    - key: node-role.kubernetes.io/control-plane
      operator: DoesNotExist
    - key: kubernetes.io/hostname
      operator: In
      values:
      - worker1
  serviceAccountName: system-upgrade
  tolerations:
  - operator: Exists
  upgrade:
    args:
    - upgrade
    - "1.34"
    - --unattended
    - --add
    - --drain
    image: localhost/kubelet-switch:0.2.0
    securityContext:
      privileged: true
  version: "1.34"

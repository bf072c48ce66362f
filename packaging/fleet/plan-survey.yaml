# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run
# A Plan of system-upgrade-controller, to check each node, and install kubelet-switch where it is missing.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-1.34-survey
  namespace: system-upgrade
spec:
  concurrency: 10
  exclusive: true
  jobActiveDeadlineSecs: 900
  nodeSelector:
    matchExpressions:
    - key: kubernetes.io/os
      operator: In
      values:
      - linux
  serviceAccountName: system-upgrade
  tolerations:
  - operator: Exists
  upgrade:
    args:
    - check
    - "1.34"
    - --unattended
    - --add
    - --drain
    - --install
    - --publish
    - --exit-zero
    - --api-version=1.34
    image: localhost/kubelet-switch:0.2.0
    securityContext:
      privileged: true
  version: "1.34"

# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run
# A Plan of system-upgrade-controller, to drain and upgrade the control-plane nodes to 1.34, one at a time.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  annotations:
    kubelet-switch/downloads: |
      release/stable-1.34.txt
      release/stable-1.34/bin/linux/ARCH/kubeadm
      release/stable-1.34/bin/linux/ARCH/kubeadm.cert
      release/stable-1.34/bin/linux/ARCH/kubeadm.sha256
      release/stable-1.34/bin/linux/ARCH/kubeadm.sig
      release/stable-1.34/bin/linux/ARCH/kubelet
      release/stable-1.34/bin/linux/ARCH/kubelet.cert
      release/stable-1.34/bin/linux/ARCH/kubelet.sha256
      release/stable-1.34/bin/linux/ARCH/kubelet.sig
  name: kubelet-switch-1.34-control-plane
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
    - key: kubernetes.io/hostname
      operator: In
      values:
      - cp1
      - cp2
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
    - --drain-timeout=10m0s
    envs:
    - name: KUBELET_SWITCH_MIRROR
      valueFrom:
        secretKeyRef:
          key: url
          name: kubelet-switch-mirror
          optional: true
    - name: KUBELET_SWITCH_MIRROR_CA
      valueFrom:
        secretKeyRef:
          key: ca.crt
          name: kubelet-switch-mirror
          optional: true
    image: localhost/kubelet-switch:0.2.0
    securityContext:
      privileged: true
  version: "1.34"

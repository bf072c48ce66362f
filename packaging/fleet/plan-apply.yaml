# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run
# A Plan of system-upgrade-controller, to run kubeadm upgrade apply on cp1 for 1.34, which can't be undone.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  annotations:
    kubelet-switch/downloads: |
      release/stable-1.34.txt
      release/stable-1.34/bin/linux/ARCH/kube-apiserver
      release/stable-1.34/bin/linux/ARCH/kube-apiserver.cert
      release/stable-1.34/bin/linux/ARCH/kube-apiserver.sha256
      release/stable-1.34/bin/linux/ARCH/kube-apiserver.sig
      release/stable-1.34/bin/linux/ARCH/kube-controller-manager
      release/stable-1.34/bin/linux/ARCH/kube-controller-manager.cert
      release/stable-1.34/bin/linux/ARCH/kube-controller-manager.sha256
      release/stable-1.34/bin/linux/ARCH/kube-controller-manager.sig
      release/stable-1.34/bin/linux/ARCH/kube-scheduler
      release/stable-1.34/bin/linux/ARCH/kube-scheduler.cert
      release/stable-1.34/bin/linux/ARCH/kube-scheduler.sha256
      release/stable-1.34/bin/linux/ARCH/kube-scheduler.sig
      release/stable-1.34/bin/linux/ARCH/kubeadm
      release/stable-1.34/bin/linux/ARCH/kubeadm.cert
      release/stable-1.34/bin/linux/ARCH/kubeadm.sha256
      release/stable-1.34/bin/linux/ARCH/kubeadm.sig
      release/stable-1.34/bin/linux/ARCH/kubelet
      release/stable-1.34/bin/linux/ARCH/kubelet.cert
      release/stable-1.34/bin/linux/ARCH/kubelet.sha256
      release/stable-1.34/bin/linux/ARCH/kubelet.sig
  name: kubelet-switch-1.34-apply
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
  serviceAccountName: system-upgrade
  tolerations:
  - operator: Exists
  upgrade:
    args:
    - upgrade
    - "1.34"
    - --unattended
    - --add
    - --kubeadm-only
    - --apply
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

# An example. For your cluster, run: kubectl kubelet-switch survey|upgrade VERSION --dry-run
# A Plan of system-upgrade-controller, to check each node, and install kubelet-switch where it is missing.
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
  name: kubelet-switch-1.34-survey
  namespace: system-upgrade
spec:
  concurrency: 10
  exclusive: true
  jobActiveDeadlineSecs: 1800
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
    - upgrade
    - "1.34"
    - --unattended
    - --add
    - --dry-run
    - --drain
    - --install
    - --publish
    - --exit-zero
    - --api-version=1.34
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

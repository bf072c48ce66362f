# A Job as system-upgrade-controller creates it for node1, from a Plan that checks in `prepare` and switches in `upgrade`.
# It omits the service account, and the controller's bookkeeping (hash, anti-affinity, time to live).
apiVersion: batch/v1
kind: Job
metadata:
  name: kubelet-switch
  namespace: system-upgrade
spec:
  activeDeadlineSeconds: 3600
  backoffLimit: 2
  template:
    metadata:
      labels:
        upgrade.cattle.io/node: node1
        upgrade.cattle.io/plan: kubelet-switch-workers
        upgrade.cattle.io/version: "1.34"
    spec:
      restartPolicy: Never
      hostIPC: true
      hostNetwork: true
      hostPID: true
      dnsPolicy: ClusterFirstWithHostNet
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: kubernetes.io/hostname, operator: In, values: [node1]}
      tolerations:
        - {key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}
        - {operator: Exists}
      volumes:
        - name: host-root
          hostPath: {path: /, type: Directory}
        - name: pod-info
          downwardAPI:
            items:
              - {path: labels, fieldRef: {fieldPath: metadata.labels}}
              - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
      initContainers:
        - name: prepare
          image: localhost/kubelet-switch:0.2.0
          imagePullPolicy: IfNotPresent
          args: [check, $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION), --unattended, --add, --drain, --publish]
          securityContext: {privileged: true}
          env: &env
            - {name: SYSTEM_UPGRADE_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: SYSTEM_UPGRADE_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: SYSTEM_UPGRADE_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: SYSTEM_UPGRADE_PLAN_NAME, value: kubelet-switch-workers}
            - {name: SYSTEM_UPGRADE_PLAN_LATEST_VERSION, value: "1.34"}
          volumeMounts: &mounts
            - {name: host-root, mountPath: /host}
            - {name: pod-info, mountPath: /run/system-upgrade/pod, readOnly: true}
      containers:
        - name: upgrade
          image: localhost/kubelet-switch:0.2.0
          imagePullPolicy: IfNotPresent
          args: [use, $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION), --unattended, --add]
          securityContext: {privileged: true}
          env: *env
          volumeMounts: *mounts

# Switches the control-plane nodes, one at a time, through
# system-upgrade-controller. Apply it before plan-workers.yaml.
#
# The controller sets the pull policy, and is shipped with Always. Either push
# the image and name it below, or import it on each node and give the
# controller SYSTEM_UPGRADE_JOB_IMAGE_PULL_POLICY=IfNotPresent.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-control-plane
  namespace: system-upgrade
spec:
  # The kubelet to switch to. Unquoted, YAML would read it as a number.
  version: "1.34"
  # A failed node holds only its own slot. With more slots, the rollout would
  # go on past a failure.
  concurrency: 1
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
    matchExpressions:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
  serviceAccountName: system-upgrade
  # Reach tainted nodes, and stay on one that is NotReady during the switch.
  tolerations:
    - operator: Exists
  # Never share a node with the Job of another exclusive Plan.
  exclusive: true
  # Covers every attempt: check, drain, switch and undo.
  jobActiveDeadlineSecs: 1800
  # Runs before the drain, so a node that would be refused keeps its pods.
  # With --drain it judges only the pods that the drain leaves.
  prepare:
    # Without a tag, the controller would use the kubelet's version as the tag.
    image: localhost/kubelet-switch:0.1.0
    args: [check, $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION), --unattended, --add, --drain, --publish]
    securityContext:
      privileged: true
  drain:
    timeout: 10m
    # A pod with an emptyDir stops the drain. To let that data go, set true,
    # and add --ignore=local-data to the check.
    deleteEmptydirData: false
  upgrade:
    image: localhost/kubelet-switch:0.1.0
    args: [use, $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION), --unattended, --add]
    securityContext:
      privileged: true

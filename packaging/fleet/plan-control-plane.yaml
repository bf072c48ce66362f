# Switches the control-plane nodes, one at a time, through
# system-upgrade-controller. Apply it before plan-workers.yaml.
#
# The controller sets the image pull policy, and its default is Always. Either
# push the image to a registry and name it below, or import it on each node and
# set SYSTEM_UPGRADE_JOB_IMAGE_PULL_POLICY=IfNotPresent for the controller.
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-control-plane
  namespace: system-upgrade
spec:
  # The kubelet to switch to. Keep the quotes, or YAML reads it as a number.
  version: "1.34"
  # A failed node blocks only one concurrency slot. With a value above 1, the
  # rollout would continue on other nodes after a failure.
  concurrency: 1
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
    matchExpressions:
      - key: node-role.kubernetes.io/control-plane
        operator: Exists
  serviceAccountName: system-upgrade
  # Run on tainted nodes too, and stay on a node that is NotReady during the switch.
  tolerations:
    - operator: Exists
  # Never run on a node at the same time as the Job of another exclusive Plan.
  exclusive: true
  # The time limit for all attempts together, including check, drain, switch and undo.
  jobActiveDeadlineSecs: 1800
  # This check runs before the drain, so a node that fails it keeps its pods.
  # With --drain, it considers only the pods that remain after a drain.
  prepare:
    # Without a tag, the controller would use the kubelet's version as the tag.
    image: localhost/kubelet-switch:0.1.0
    args: [check, $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION), --unattended, --add, --drain, --publish]
    securityContext:
      privileged: true
  drain:
    timeout: 10m
    # A pod with an emptyDir stops the drain. To allow deleting that data, set
    # this to true, and add --ignore=local-data to the check above.
    deleteEmptydirData: false
  upgrade:
    image: localhost/kubelet-switch:0.1.0
    args: [use, $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION), --unattended, --add]
    securityContext:
      privileged: true

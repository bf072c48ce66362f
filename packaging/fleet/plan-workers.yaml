# Switches the workers, one at a time, through system-upgrade-controller.
#
# The controller does not run Plans in order, so apply this one only after the
# control-plane Plan is complete. The first wait below is needed because the
# second could otherwise see the Complete condition of an earlier version.
#
#   plan="-n system-upgrade plan/kubelet-switch-control-plane"
#   kubectl apply -f plan-control-plane.yaml &&
#     kubectl wait $plan --for=jsonpath='{.status.latestVersion}'=1.34 &&
#     kubectl wait $plan --for=condition=Complete --timeout=2h &&
#     kubectl apply -f plan-workers.yaml
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-workers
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
        operator: DoesNotExist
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

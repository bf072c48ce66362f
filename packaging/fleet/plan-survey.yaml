# Checks on every node whether it is ready for a kubelet version, through
# system-upgrade-controller. It does not cordon, drain or restart anything.
#
#   plan="-n system-upgrade plan/kubelet-switch-survey"
#   kubectl apply -f plan-survey.yaml &&
#     kubectl wait $plan --for=jsonpath='{.status.latestVersion}'=1.34 &&
#     kubectl wait $plan --for=condition=Complete --timeout=1h &&
#     kubectl kubelet-switch 1.34
#
# The controller runs a Plan once per node and version. To check the nodes again:
#
#   kubectl label nodes --all plan.upgrade.cattle.io/kubelet-switch-survey-
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-survey
  namespace: system-upgrade
spec:
  # The kubelet to check. Keep the quotes, or YAML reads it as a number.
  version: "1.34"
  concurrency: 10
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  serviceAccountName: system-upgrade
  tolerations:
    - operator: Exists
  # Never run on a node at the same time as the Job of a rollout.
  exclusive: true
  jobActiveDeadlineSecs: 600
  upgrade:
    # Without a tag, the controller would use the kubelet's version as the tag.
    image: localhost/kubelet-switch:0.1.0
    # This is the same check as in a rollout.
    # --add downloads the kubelet if it is missing, so the rollout does not have to.
    # --drain considers only the pods that remain after a drain. It evicts none.
    # --exit-zero makes a node that is not ready free its concurrency slot.
    # --api-version assumes that the API servers are already upgraded.
    args:
      - check
      - $(SYSTEM_UPGRADE_PLAN_LATEST_VERSION)
      - --unattended
      - --add
      - --drain
      - --publish
      - --exit-zero
      - --api-version=$(SYSTEM_UPGRADE_PLAN_LATEST_VERSION)
    securityContext:
      privileged: true

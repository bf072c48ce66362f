# Asks every node whether it is ready for a kubelet, through
# system-upgrade-controller. It cordons, drains and restarts nothing.
#
#   plan="-n system-upgrade plan/kubelet-switch-survey"
#   kubectl apply -f plan-survey.yaml &&
#     kubectl wait $plan --for=jsonpath='{.status.latestVersion}'=1.34 &&
#     kubectl wait $plan --for=condition=Complete --timeout=1h &&
#     kubectl kubelet-switch 1.34
#
# The controller runs a version once on each node. To have nodes asked again:
#
#   kubectl label nodes --all plan.upgrade.cattle.io/kubelet-switch-survey-
apiVersion: upgrade.cattle.io/v1
kind: Plan
metadata:
  name: kubelet-switch-survey
  namespace: system-upgrade
spec:
  # The kubelet to ask about. Unquoted, YAML would read it as a number.
  version: "1.34"
  concurrency: 10
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  serviceAccountName: system-upgrade
  tolerations:
    - operator: Exists
  # Never share a node with a rollout's Job.
  exclusive: true
  jobActiveDeadlineSecs: 600
  upgrade:
    # Without a tag, the controller would use the kubelet's version as the tag.
    image: localhost/kubelet-switch:0.1.0
    # The check is that of a rollout, with the API servers taken to have moved.
    # With --add it downloads a target that is missing, which the rollout then has.
    # With --drain it judges only the pods that a drain leaves; it evicts none.
    # With --exit-zero a node that is not ready gives its slot back.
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

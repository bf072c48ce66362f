# Prometheus alerting rules for the gauges of `kubelet-switch status -o prometheus`,
# which node_exporter's textfile collector exports.
groups:
  - name: kubelet-switch
    rules:
      - alert: KubeletSelectedNotRunning
        expr: kubelet_switch_selected_running == 0
        # The selected and the running kubelet differ briefly during every switch.
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The selected kubelet is not running on {{ $labels.instance }}.
          description: The kubelet is down or keeps exiting, or its next restart will change it. Run `kubelet-switch status` on the node.

      - alert: KubeletAtSkewEdge
        expr: kubelet_switch_skew_headroom_minors <= 0
        # A node may be at the limit of the version skew during a cluster upgrade.
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The kubelet on {{ $labels.instance }} has no skew left.
          description: Switch this node to a newer kubelet before the control plane moves up. Run `kubelet-switch list` on the node.

      - alert: KubeletSwitchUndone
        expr: kubelet_switch_last_switch_undone == 1
        labels:
          severity: warning
        annotations:
          summary: The last switch on {{ $labels.instance }} failed and was undone.
          description: Run `kubelet-switch history` on the node for the reason.

      - alert: KubeletUpdateVetoed
        expr: kubelet_switch_update_vetoed == 1
        labels:
          severity: warning
        annotations:
          summary: The last OS update on {{ $labels.instance }} was vetoed.
          description: It had no usable kubelet, and the node gets no OS updates until one has. Run `kubelet-switch status` on the node.

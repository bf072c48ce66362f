# promtool test rules alerts_test.yaml
rule_files:
  - alerts.yaml
evaluation_interval: 1m

tests:
  - name: selected is not running
    interval: 1m
    input_series:
      - series: kubelet_switch_selected_running{instance="healthy"}
        values: 1x40
      - series: kubelet_switch_selected_running{instance="switching"}
        values: 0x9 1x30
      - series: kubelet_switch_selected_running{instance="stuck"}
        values: 0x29 1x10
    alert_rule_test:
      - alertname: KubeletSelectedNotRunning
        eval_time: 9m
        exp_alerts: []
      - alertname: KubeletSelectedNotRunning
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: stuck, severity: warning}
            exp_annotations:
              summary: The selected kubelet is not running on stuck.
              description: The kubelet is down or keeps exiting, or its next restart will change it. Run `kubelet-switch status` on the node.
      - alertname: KubeletSelectedNotRunning
        eval_time: 30m
        exp_alerts: []

  - name: at the edge of the skew
    interval: 1m
    input_series:
      - series: kubelet_switch_skew_headroom_minors{instance="inside"}
        values: 1x90
      - series: kubelet_switch_skew_headroom_minors{instance="edge"}
        values: 0x69 1x20
      - series: kubelet_switch_skew_headroom_minors{instance="outside"}
        values: -1x69 2x20
      # The gauge is absent while no API server answers.
      - series: kubelet_switch_skew_headroom_minors{instance="unknown"}
        values: 0x9 stale
    alert_rule_test:
      - alertname: KubeletAtSkewEdge
        eval_time: 59m
        exp_alerts: []
      - alertname: KubeletAtSkewEdge
        eval_time: 1h
        exp_alerts:
          - exp_labels: {instance: edge, severity: warning}
            exp_annotations:
              summary: The kubelet on edge has no skew left.
              description: Switch this node to a newer kubelet before the control plane moves up. Run `kubelet-switch list` on the node.
          - exp_labels: {instance: outside, severity: warning}
            exp_annotations:
              summary: The kubelet on outside has no skew left.
              description: Switch this node to a newer kubelet before the control plane moves up. Run `kubelet-switch list` on the node.
      - alertname: KubeletAtSkewEdge
        eval_time: 70m
        exp_alerts: []

  - name: last switch undone
    interval: 1m
    input_series:
      - series: kubelet_switch_last_switch_undone{instance="healthy"}
        values: 0x20
      - series: kubelet_switch_last_switch_undone{instance="undone"}
        values: 0x4 1x9 0x5
    alert_rule_test:
      - alertname: KubeletSwitchUndone
        eval_time: 4m
        exp_alerts: []
      - alertname: KubeletSwitchUndone
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: undone, severity: warning}
            exp_annotations:
              summary: The last switch on undone failed and was undone.
              description: Run `kubelet-switch history` on the node for the reason.
      - alertname: KubeletSwitchUndone
        eval_time: 15m
        exp_alerts: []

  - name: an OS update was vetoed
    interval: 1m
    input_series:
      - series: kubelet_switch_update_vetoed{instance="healthy"}
        values: 0x20
      - series: kubelet_switch_update_vetoed{instance="vetoed"}
        values: 0x4 1x9 0x5
    alert_rule_test:
      - alertname: KubeletUpdateVetoed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: vetoed, severity: warning}
            exp_annotations:
              summary: The last OS update on vetoed was vetoed.
              description: It had no usable kubelet, and the node gets no OS updates until one has. Run `kubelet-switch status` on the node.
      - alertname: KubeletUpdateVetoed
        eval_time: 15m
        exp_alerts: []

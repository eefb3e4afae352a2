# For `promtool test rules`. The node `well` must never alert.
rule_files: [alerts.yml]

tests:
  - interval: 5m
    input_series:
      - series: kubelet_guard_harm{instance="ill"}
        values: 1x30
      - series: kubelet_guard_harm{instance="well"}
        values: 0x30
      - series: kubelet_guard_reboot_unsafe{instance="ill"}
        values: 1x30
      - series: kubelet_guard_reboot_unsafe{instance="well"}
        values: 1 1 0x28
      - series: kubelet_guard_findings{check="cgroup-leak", severity="error", instance="ill"}
        values: 1x30
      - series: kubelet_guard_findings{check="cgroup-leak", severity="error", instance="well"}
        values: 1 1 0x28
      - series: kubelet_guard_findings{check="scope-leak", severity="warning", instance="ill"}
        values: 1x30
      - series: kubelet_guard_findings{check="scope-leak", severity="warning", instance="well"}
        values: 0x30
      - series: kubelet_guard_findings{check="mount-stack", severity="warning", instance="ill"}
        values: 1x5 0x24
      - series: kubelet_guard_findings{check="mount-stack", severity="warning", instance="well"}
        values: 1 1 0x28
      - series: kubelet_guard_findings{check="guard", severity="unknown", instance="ill"}
        values: 1x30
      - series: kubelet_guard_findings{check="guard", severity="unknown", instance="well"}
        values: 0x30
      - series: kubelet_guard_repairs{op="unmount", status="failed", instance="ill"}
        values: 2x30
      - series: kubelet_guard_repairs{op="unmount", status="failed", instance="well"}
        values: 0x30
      - series: kubelet_guard_outcomes_total{check="mount-stack", outcome="repaired", instance="ill"}
        values: 0+1x30
      - series: kubelet_guard_outcomes_total{check="mount-stack", outcome="repaired", instance="well"}
        values: 40 40 41x28
      - series: kubelet_guard_mounts{instance="ill"}
        values: 80000x30
      - series: kubelet_guard_mounts{instance="well"}
        values: 200x30
      - series: kubelet_guard_mounts_max{instance="ill"}
        values: 100000x30
      - series: kubelet_guard_mounts_max{instance="well"}
        values: 100000x30
      - series: kubelet_guard_deepest_stack{instance="ill"}
        values: 512x30
      - series: kubelet_guard_deepest_stack{instance="well"}
        values: 2x30
      - series: kubelet_guard_last_run_timestamp_seconds{instance="ill"}
        values: 0x30
      - series: kubelet_guard_last_run_timestamp_seconds{instance="well"}
        values: 0+300x30
    alert_rule_test:
      - alertname: KubeletRestartWouldHarmPods
        eval_time: 0m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations:
              summary: Starting the kubelet on ill would harm running pods.
      - {alertname: KubeletGuardError, eval_time: 10m, exp_alerts: []}
      - alertname: KubeletGuardError
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, check: cgroup-leak}
            exp_annotations:
              summary: cgroup-leak on ill stands in the way of the kubelet's next start.
      - {alertname: NodeRebootUnsafe, eval_time: 10m, exp_alerts: []}
      - alertname: NodeRebootUnsafe
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: The kubelet of ill would not come back from a reboot; `kubelet-guard check --reboot` says why.
      - {alertname: KubeletGuardWarning, eval_time: 55m, exp_alerts: []}
      - alertname: KubeletGuardWarning
        eval_time: 1h
        exp_alerts:
          - exp_labels: {instance: ill, severity: info, check: scope-leak}
            exp_annotations:
              summary: scope-leak on ill has found a fault that stays.
      - {alertname: KubeletGuardRepairFailing, eval_time: 10m, exp_alerts: []}
      - alertname: KubeletGuardRepairFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, op: unmount, status: failed}
            exp_annotations:
              summary: unmount keeps failing on ill.
      - {alertname: KubeletGuardRepairKeepsComingBack, eval_time: 10m, exp_alerts: []}
      - alertname: KubeletGuardRepairKeepsComingBack
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, check: mount-stack, outcome: repaired}
            exp_annotations:
              summary: mount-stack is repaired again and again on ill; `kubelet-guard history` names the cause.
      - alertname: MountTableNearlyFull
        eval_time: 0m
        exp_alerts:
          - exp_labels: {instance: ill, severity: critical}
            exp_annotations:
              summary: The mount table of ill is 80% full.
      - {alertname: MountStackDeep, eval_time: 10m, exp_alerts: []}
      - alertname: MountStackDeep
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: 512 mounts lie on one path of ill.
      - {alertname: MountStackStays, eval_time: 10m, exp_alerts: []}
      - alertname: MountStackStays
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, check: mount-stack}
            exp_annotations:
              summary: The guard cannot clear a mount stack on ill; `kubelet-guard check` names the pods.
      - {alertname: KubeletGuardInTrouble, eval_time: 10m, exp_alerts: []}
      - alertname: KubeletGuardInTrouble
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning, check: guard}
            exp_annotations:
              summary: The guard on ill has invalid settings, or cannot finish its runs.
      - {alertname: KubeletGuardStale, eval_time: 2h, exp_alerts: []}
      - alertname: KubeletGuardStale
        eval_time: 2h5m
        exp_alerts:
          - exp_labels: {instance: ill, severity: warning}
            exp_annotations:
              summary: The guard on ill has not reported for two hours.

# Prometheus rules for the metrics of `kubelet-guard watch`, or of --metrics-file with the timer on.
# Fifteen minutes give the timer two more runs to clear a fault.
groups:
  - name: kubelet-guard
    rules:
      - alert: KubeletRestartWouldHarmPods
        expr: kubelet_guard_harm > 0
        labels: {severity: critical}
        annotations:
          summary: Starting the kubelet on {{ $labels.instance }} would harm running pods.

      - alert: KubeletGuardError
        expr: kubelet_guard_findings{severity="error"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.check }} on {{ $labels.instance }} stands in the way of the kubelet's next start."

      - alert: NodeRebootUnsafe
        expr: kubelet_guard_reboot_unsafe > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The kubelet of {{ $labels.instance }} would not come back from a reboot; `kubelet-guard check --reboot` says why.

      - alert: KubeletGuardWarning
        expr: kubelet_guard_findings{severity="warning", check!="next-boot"} > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.check }} on {{ $labels.instance }} has found a fault that stays."

      - alert: KubeletGuardRepairFailing
        expr: kubelet_guard_repairs{status="failed"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.op }} keeps failing on {{ $labels.instance }}."

      # Repairs hide their cause, which only its owner can fix.
      - alert: KubeletGuardRepairKeepsComingBack
        expr: increase(kubelet_guard_outcomes_total{outcome="repaired"}[6h]) > 3.5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.check }} is repaired again and again on {{ $labels.instance }}; `kubelet-guard history` names the cause."

      - alert: MountTableNearlyFull
        expr: kubelet_guard_mounts / kubelet_guard_mounts_max >= 0.75
        labels: {severity: critical}
        annotations:
          summary: The mount table of {{ $labels.instance }} is {{ $value | humanizePercentage }} full.

      - alert: MountStackDeep
        expr: kubelet_guard_deepest_stack >= 256
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} mounts lie on one path of {{ $labels.instance }}."

      # The stack may be in a container alone, or still shallow.
      - alert: MountStackStays
        expr: kubelet_guard_findings{check="mount-stack", severity="warning"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The guard cannot clear a mount stack on {{ $labels.instance }}; `kubelet-guard check` names the pods.

      - alert: KubeletGuardInTrouble
        expr: kubelet_guard_findings{check="guard"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The guard on {{ $labels.instance }} has invalid settings, or cannot finish its runs.

      # One run of the timer may take an hour.
      - alert: KubeletGuardStale
        expr: time() - kubelet_guard_last_run_timestamp_seconds > 2 * 3600
        labels: {severity: warning}
        annotations:
          summary: The guard on {{ $labels.instance }} has not reported for two hours.

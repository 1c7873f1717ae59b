# Prometheus's alert rules for `railyard stats --listen`.
# Without honor_labels, Prometheus renames Railyard's label "job" to "exported_job"; both work here.
groups:
  - name: railyard
    rules:
      - alert: RailyardRailSlow
        expr: max by (job, exported_job, host, rail) (railyard_rail_health{state="slow"})
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rail }} of {{ $labels.host }} is much slower than its other rails."
          description: It may be sending to the NIC at fault. `railyard diagnose` tells which end.
      - alert: RailyardHostSlow
        expr: |
          max by (job, exported_job, host) (railyard_rail_busy_bytes_per_second)
            < on (job, exported_job) group_left
          0.4 * quantile by (job, exported_job) (0.5,
            max by (job, exported_job, host) (railyard_rail_busy_bytes_per_second))
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "Every rail of {{ $labels.host }} is much slower than those of the job's other hosts."
          description: It may be sending to the host at fault. `railyard diagnose` tells which end.
      - alert: RailyardRailDown
        expr: max by (job, exported_job, host, rail) (railyard_rail_health{state=~"down|unreachable"})
        for: 30s
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rail }} of {{ $labels.host }} does not reach some of its peers."
          description: The job goes on over other rails, if it has any. `railyard diagnose` tells which end.
      - alert: RailyardRailFlapping
        expr: max by (job, exported_job, host, rail) (changes(railyard_rail_failovers_total[15m])) >= 3
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.rail }} of {{ $labels.host }} has failed again and again."
          description: Check its cable, and those of its peers.
      - alert: RailyardProcessStopped
        expr: railyard_process_stopped == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Process {{ $labels.pid }} on {{ $labels.host }} is stopped, and its job waits for it."
          description: Let it continue, or end the job.
      - alert: RailyardPeerSilent
        expr: sum by (job, exported_job) (railyard_process_silent_peers) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A rank of job {{ or $labels.exported_job $labels.job }} does not answer."
          description: "`railyard diagnose` names it."
      - alert: RailyardJobStalled
        expr: |
          sum by (job, exported_job) (railyard_process_pending_requests) > 0
            and sum by (job, exported_job) (rate(railyard_process_sent_bytes_total[2m])) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: "Job {{ or $labels.exported_job $labels.job }} has requests waiting, and has sent nothing for 5 minutes."
          description: "`railyard diagnose` names the rank that it waits for."
      - alert: RailyardConnectionFailed
        expr: sum by (job, exported_job) (increase(railyard_process_errors_total[5m])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A connection of job {{ or $labels.exported_job $labels.job }} has failed."
          description: Run `railyard diagnose` on the job's RAILYARD_TRACE_DIR.
      - alert: RailyardProcessUnreadable
        expr: railyard_unreadable_processes > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} cannot read a process that runs Railyard."
          description: "`railyard stats` there says why: it needs the job's release, and its user or root."

# For `promtool test rules`: invented series, a sample a minute, for each rule that we ship.
rule_files: [../../examples/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: faults of rails, as scraped without honor_labels
    interval: 1m
    input_series:
      - { series: 'railyard_rail_health{job="r",exported_job="7",host="a",rail="0",state="ok"}', values: 1+0x9 }
      - { series: 'railyard_rail_health{job="r",exported_job="7",host="a",rail="1",state="slow"}', values: 1+0x9 }
      - { series: 'railyard_rail_health{job="r",exported_job="7",host="b",rail="1",state="down"}', values: 1+0x9 }
      - { series: 'railyard_rail_failovers_total{host="a",rail="0"}', values: 0 900+0x8 }
      - { series: 'railyard_rail_failovers_total{host="b",rail="0"}', values: 0+1x9 }
      - { series: 'railyard_rail_busy_bytes_per_second{job="r",exported_job="7",host="a"}', values: 100+0x9 }
      - { series: 'railyard_rail_busy_bytes_per_second{job="r",exported_job="7",host="b"}', values: 90+0x9 }
      - { series: 'railyard_rail_busy_bytes_per_second{job="r",exported_job="7",host="c"}', values: 10+0x9 }
      - { series: 'railyard_rail_busy_bytes_per_second{job="r",exported_job="8",host="d"}', values: 10+0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 0m, exp_samples: [] }
      - expr: sum by (alertname, host) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="RailyardRailSlow",host="a"}', value: 1 }
          - { labels: '{alertname="RailyardRailDown",host="b"}', value: 1 }
          - { labels: '{alertname="RailyardRailFlapping",host="b"}', value: 1 }
          - { labels: '{alertname="RailyardHostSlow",host="c"}', value: 1 }
  - name: a job that stalls, one that is busy and one that is idle
    interval: 1m
    input_series:
      - { series: 'railyard_process_pending_requests{job="stalls"}', values: 4+0x9 }
      - { series: 'railyard_process_sent_bytes_total{job="stalls"}', values: 5+0x9 }
      - { series: 'railyard_process_stopped{job="stalls"}', values: 1+0x9 }
      - { series: 'railyard_process_silent_peers{job="stalls"}', values: 1+0x9 }
      - { series: 'railyard_process_errors_total{job="stalls"}', values: 0+0x5 1+0x3 }
      - { series: 'railyard_unreadable_processes{job="railyard"}', values: 1+0x9 }
      - { series: 'railyard_process_pending_requests{job="busy"}', values: 4+0x9 }
      - { series: 'railyard_process_sent_bytes_total{job="busy"}', values: 5+5x9 }
      - { series: 'railyard_process_stopped{job="busy"}', values: 0+0x9 }
      - { series: 'railyard_process_silent_peers{job="busy"}', values: 0 1 0 1 0 1 0 1 0 1 }
      - { series: 'railyard_process_pending_requests{job="idle"}', values: 0+0x9 }
      - { series: 'railyard_process_sent_bytes_total{job="idle"}', values: 5+0x9 }
      - { series: 'railyard_process_errors_total{job="idle"}', values: 2+0x9 }
    promql_expr_test:
      - { expr: 'ALERTS{alertstate="firing"}', eval_time: 0m, exp_samples: [] }
      - expr: sum by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - { labels: '{alertname="RailyardJobStalled",job="stalls"}', value: 1 }
          - { labels: '{alertname="RailyardProcessStopped",job="stalls"}', value: 1 }
          - { labels: '{alertname="RailyardPeerSilent",job="stalls"}', value: 1 }
          - { labels: '{alertname="RailyardConnectionFailed",job="stalls"}', value: 1 }
          - { labels: '{alertname="RailyardProcessUnreadable",job="railyard"}', value: 1 }

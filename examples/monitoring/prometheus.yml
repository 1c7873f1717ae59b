# Scrapes `railyard stats --listen 0.0.0.0` on each host: prometheus --config.file prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: railyard
    honor_labels: true # Keeps Railyard's label "job", which names the training job.
    static_configs:
      - targets: ["node0:7247", "node1:7247"]

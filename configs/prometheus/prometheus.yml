# Scrapes a script that was started with `xla-launch run --metrics-port 9464`.
global:
  # Scripts are short-lived, so look more often than the usual minute.
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: xla-launch
    static_configs:
      - targets: ["127.0.0.1:9464"]

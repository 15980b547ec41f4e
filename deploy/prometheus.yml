# Scrapes each process's backend port, with a key that has the action `monitor`.
global:
  scrape_interval: 15s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: tidings
    authorization:
      credentials_file: /etc/prometheus/tidings-key
    static_configs:
      - targets: ["127.0.0.1:7701"]

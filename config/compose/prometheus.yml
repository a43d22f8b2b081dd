global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The alerts select this job by name.
  - job_name: tagcache
    static_configs:
      - targets: ["tagcache-1:8081", "tagcache-2:8081"]

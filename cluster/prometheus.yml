global:
  scrape_interval: 10s

scrape_configs:
  # The head rewrites this file as nodes come and go, so Prometheus has to see its /tmp/ray.
  - job_name: ray
    authorization:
      credentials_file: /run/secrets/ray_token
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
        refresh_interval: 30s

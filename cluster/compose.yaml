# The whole service on one host, with its ports on loopback. Secrets come from .env in this folder;
# docs/clusters.md says how to make it.
name: upland

x-model: &model
  UPLAND_MODEL: redis://:${REDIS_PASSWORD:?set it in cluster/.env}@redis:6379/0
x-ray-token: &ray-token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it in cluster/.env}
x-upland: &upland
  build: {context: .., dockerfile: cluster/Dockerfile}
  init: true
  restart: unless-stopped
  volumes: ["cache:/home/upland/.cache"]

services:
  redis:
    image: redis:7.4
    user: redis
    restart: unless-stopped
    environment:
      # redis-cli reads this name, so the health check needs no password on its command line.
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in cluster/.env}
    command:
      - sh
      - -c
      - |
        exec redis-server /etc/upland/redis.conf - <<END
        requirepass "$$REDISCLI_AUTH"
        bind 0.0.0.0
        END
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 5m
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["./redis.conf:/etc/upland/redis.conf:ro", "redis:/data"]

  head:
    <<: *upland
    shm_size: 4gb
    environment:
      <<: [*model, *ray-token]
    # A new head knows nothing of the last one's actors, so each start runs `up` again.
    command:
      - sh
      - -ec
      - |
        ray start --head --block --port=6379 --dashboard-host=0.0.0.0 \
          --metrics-export-port=8080 --disable-usage-stats &
        upland up --ray head:6379 ${UPLAND_FLAGS:-}
        wait $$!
    healthcheck:
      test: [CMD, upland, status]
      start_period: 5m
    depends_on:
      redis: {condition: service_healthy}
    ports: ["127.0.0.1:8265:8265"]
    volumes: ["cache:/home/upland/.cache", "ray:/tmp/ray"]

  gpu-worker:
    <<: *upland
    profiles: [gpu]
    shm_size: 4gb
    environment: *ray-token
    command: ray start --block --address=head:6379 --metrics-export-port=8080 --disable-usage-stats
    depends_on:
      head: {condition: service_healthy}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  http:
    <<: *upland
    environment:
      <<: *model
      UPLAND_TOKEN: ${UPLAND_TOKEN:?set it in cluster/.env}
    depends_on:
      head: {condition: service_healthy}
    ports: ["127.0.0.1:8400:8400"]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    depends_on: [head]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ray:/tmp/ray:ro
      - prometheus:/prometheus
    secrets: [ray_token]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in cluster/.env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/upland.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/upland.yaml:ro
      - ./grafana/dashboard.json:/etc/grafana/dashboards/upland.json:ro

secrets:
  ray_token:
    environment: RAY_AUTH_TOKEN

volumes:
  cache:
  prometheus:
  ray:
  redis:

# One image for the head, the workers and the HTTP server. From the repository's root:
#   docker build -f cluster/Dockerfile -t upland .
# torch's wheels bring CUDA's libraries, so a GPU needs only the host's driver.
FROM python:3.14-slim-trixie

# KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY upland /source/upland
RUN pip install --no-cache-dir /source

RUN useradd --create-home --uid 1000 upland
USER 1000
WORKDIR /home/upland

# Volumes take their owner from these folders. Without the file, Ray asks cloud metadata addresses
# where it is running, even with usage statistics off.
RUN mkdir .cache /tmp/ray && echo '{}' > ray_bootstrap_config.yaml

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=disabled

EXPOSE 8400
CMD ["upland", "serve", "--host", "0.0.0.0", "--port", "8400"]

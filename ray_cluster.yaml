# A head and up to eight GPU workers on AWS. Fill in the subnet and the security group, then, from
# the repository's root: ray up ray_cluster.yaml --disable-usage-stats
# docs/clusters.md has the remaining steps.
cluster_name: upland
max_workers: 8
idle_timeout_minutes: 5

# `ray up` copies ~/.ray/auth_token to every node, and makes one if there is none.
auth_mode: token

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  container_name: upland
  head_image: rayproject/ray:2.61.0-py314
  worker_image: rayproject/ray:2.61.0-py314-gpu
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_AUTH_MODE=token
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=disabled
  head_run_options:
    # Ray lists the nodes' metrics ports there, for a Prometheus on the head's host.
    - --volume /tmp/ray:/tmp/ray

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m7i.2xlarge
      # A private subnet with a NAT gateway, for packages and weights.
      SubnetIds: &subnets [subnet-REPLACE]
      # Without a group of yours, Ray makes one that opens SSH to the whole internet. It has to
      # admit all traffic from its own members, and SSH from where you run `ray up`.
      SecurityGroupIds: &groups [sg-REPLACE]
      BlockDeviceMappings: &disks
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 256, VolumeType: gp3, Encrypted: true}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      SubnetIds: *subnets
      SecurityGroupIds: *groups
      BlockDeviceMappings: *disks
      # Extractors hold no state, so losing one costs only the chunks that it was working on.
      InstanceMarketOptions: {MarketType: spot}

# Only what the package is built from: Ray reads every file of a mount to hash it.
file_mounts:
  ~/source/upland: ./upland
  ~/source/pyproject.toml: ./pyproject.toml
  ~/source/README.md: ./README.md
  ~/source/LICENSE: ./LICENSE
rsync_exclude: ["**/__pycache__"]

initialization_commands:
  - mkdir -p /tmp/ray  # Docker would make it for root alone.
setup_commands:
  - pip install ~/source
head_setup_commands:
  - pip install boto3
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --metrics-export-port=8080
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080 --disable-usage-stats

# A router and two shards of two replicas on the demo model, with Prometheus and Grafana.
# MODEL_DIR names a checkpoint's folder to serve in place of the demo model.
# Only loopback ports are published, and the containers' own network is trusted.
name: moegate

x-moegate: &moegate
  image: moegate:cpu
  # The `model` service builds this tag anew at every `up`.
  pull_policy: never
  # As process 1, a command would ignore every signal for which it has no handler.
  init: true
  read_only: true
  cap_drop: [ALL]

x-server: &server
  <<: *moegate
  environment:
    MOEGATE_INSECURE: "true"
  volumes: ["${MODEL_DIR:-model}:/model:ro"]
  depends_on:
    model: {condition: service_completed_successfully}
  restart: unless-stopped
  stop_grace_period: 30s

services:
  model:
    <<: *moegate
    pull_policy: build
    build:
      context: .
      target: cpu
      additional_contexts: {package: ../bazel-bin/deploy}
    command: [demo, --save, /model]
    volumes: [model:/model]
    healthcheck: {disable: true}

  expert-0:
    <<: *server
    command: [expert, --shard, 0/2]
    deploy: {replicas: 2}

  expert-1:
    <<: *server
    command: [expert, --shard, 1/2]
    deploy: {replicas: 2}

  router:
    <<: *server
    command: [router, --experts, "expert-0:7070,expert-1:7070"]
    ports: ["127.0.0.1:7070:7070", "127.0.0.1:7071:7071"]

  # The OpenAI endpoint. The demo model is no language model, so this needs another:
  # MODEL_DIR=/srv/qwen3 docker compose --profile serve up
  serve:
    <<: *server
    profiles: [serve]
    image: moegate:serve
    pull_policy: build
    build:
      context: .
      target: serve
      additional_contexts: {wheel: ../dist}
    # With no API key, it answers only to an IP address, to localhost and to the name allowed here.
    command: [serve, /model, --router, "router:7070", --listen, "0.0.0.0:8000", --insecure,
              --allow-host, serve, --name, "${MODEL_NAME:-moegate}"]
    environment: {}
    tmpfs: [/tmp]
    depends_on:
      router: {condition: service_healthy}
    ports: ["127.0.0.1:8000:8000"]

  # Skewed calls, to give the dashboard something to show: docker compose run --rm load
  load:
    <<: *moegate
    profiles: [load]
    command: [bench, --router, "router:7070", --zipf, "1", --tokens, "64", --rate, "50", --seconds, "300"]
    healthcheck: {disable: true}

  prometheus:
    image: prom/prometheus:v3.5.0
    # This tag and Grafana's name one release each. A tag that moves, such as v3, needs `always`.
    pull_policy: missing
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    volumes: [./prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    pull_policy: missing
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/moegate.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  model:
  prometheus:

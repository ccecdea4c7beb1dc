# docker compose up --build, then open http://127.0.0.1:3000. See docs/operations.md.
name: streamsel

x-agent: &agent
  init: true
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes: ["kernels:/home/streamsel/.cache"]
  stop_grace_period: 75s
  depends_on:
    kafka: { condition: service_healthy }
  environment:
    STREAMSEL_BOOTSTRAP: kafka:19092
    STREAMSEL_LOG_FORMAT: json
    # Reachable only from the Compose network, because the agents publish no ports.
    STREAMSEL_METRICS_HOST: 0.0.0.0

x-ready: &ready
  interval: 10s
  timeout: 5s
  retries: 6
  start_period: 60s

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,INSIDE://0.0.0.0:19092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      <<: *ready
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      timeout: 20s

  worker:
    <<: *agent
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker }
    image: streamsel-worker:0.3.0
    pull_policy: build
    command: [worker]
    healthcheck:
      <<: *ready
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/readyz')"]

  ranker:
    <<: *agent
    build: { context: ., dockerfile: deploy/Dockerfile, target: ranker }
    image: streamsel-ranker:0.3.0
    pull_policy: build
    command: [ranker]
    healthcheck:
      <<: *ready
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9465/readyz')"]

  demo-producer:
    <<: *agent
    profiles: [demo]
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker }
    command: [demo, --bootstrap, "kafka:19092", --duration, "600"]
    restart: "no"

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *ready
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/ready"]

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    depends_on:
      prometheus: { condition: service_healthy }
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    environment:
      # No admin account or password is created. Anonymous users have read-only access.
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_AUTH_BASIC_ENABLED: "false"
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/streamsel.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    healthcheck:
      <<: *ready
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

volumes:
  kafka:
  kernels:
  prometheus:
  grafana:

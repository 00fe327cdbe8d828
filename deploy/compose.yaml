# Two parties on one machine, each with its own Kafka and Redis, and a Jaeger for both.
# docs/operations/containers.md says more.
name: ninefold

x-ninefold: &ninefold
  image: ninefold:0.1.0-slim
  pull_policy: never
  init: true
  read_only: true
  tmpfs: ["/tmp:exec,mode=1777"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-set-up: &set-up
  <<: *ninefold
  entrypoint: [sh, /demo/set-up.sh]

x-service: &service
  <<: *ninefold
  restart: unless-stopped
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as web; web.build_opener(web.ProxyHandler({})).open("http://127.0.0.1:7410/readyz")
    interval: 5s
    timeout: 5s
    start_period: 60s

x-traces: &traces
  OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
  OTEL_EXPORTER_OTLP_PROTOCOL: http/protobuf

x-kafka: &kafka
  image: docker.io/apache/kafka:4.1.1
  restart: unless-stopped
  healthcheck:
    test: [CMD, bash, -c, "</dev/tcp/127.0.0.1/9092"]
    interval: 5s
    start_period: 120s

x-broker: &broker
  KAFKA_NODE_ID: 1
  KAFKA_PROCESS_ROLES: broker,controller
  KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
  KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
  KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
  KAFKA_LOG_DIRS: /var/lib/kafka/data
  KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
  KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
  KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
  KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
  KAFKA_HEAP_OPTS: -Xms128m -Xmx512m

x-redis: &redis
  image: docker.io/library/redis:8.2.2-alpine
  command: [redis-server, --appendonly, "yes"]
  restart: unless-stopped
  healthcheck:
    test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
    interval: 5s
    start_period: 30s

services:
  jaeger:
    image: docker.io/jaegertracing/jaeger:2.11.0
    restart: unless-stopped
    networks: [traces]
    ports: ["127.0.0.1:16686:16686"]

  retailer-kafka:
    <<: *kafka
    environment:
      <<: *broker
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://retailer-kafka:9092
    networks: [retailer]
    volumes: ["retailer-kafka:/var/lib/kafka/data"]

  retailer-redis:
    <<: *redis
    networks: [retailer]
    volumes: ["retailer-redis:/data"]

  retailer-init:
    <<: *set-up
    build: {context: .., dockerfile: deploy/Containerfile, target: slim}
    command: >-
      init retailer --listen 0.0.0.0:7400 --address retailer-gateway:7400 --api 0.0.0.0:7401
      --kafka retailer-kafka:9092 --redis redis://retailer-redis:6379
    networks: [retailer]
    volumes: &retailer-set-up ["retailer:/var/lib/ninefold", "cards:/work", "./demo:/demo:ro,z"]

  retailer-register:
    <<: *set-up
    command: register media --id customer --set label=bought
    networks: [retailer]
    volumes: *retailer-set-up
    depends_on:
      retailer-init: {condition: service_completed_successfully}
      media-init: {condition: service_completed_successfully}
      retailer-kafka: {condition: service_healthy}
      retailer-redis: {condition: service_healthy}

  retailer-matcher: &retailer
    <<: *service
    command: serve matcher --health 127.0.0.1:7410
    networks: [retailer]
    volumes: ["retailer:/var/lib/ninefold", "./demo:/demo:ro,z"]
    depends_on:
      retailer-register: {condition: service_completed_successfully}

  retailer-trainer:
    <<: *retailer
    image: ninefold:0.1.0
    build: {context: .., dockerfile: deploy/Containerfile, target: full}
    command: serve trainer --health 127.0.0.1:7410

  retailer-gateway:
    <<: *retailer
    command: serve gateway --health 127.0.0.1:7410
    networks: [retailer, link]

  retailer-coordinator:
    <<: *retailer
    command: serve coordinator --health 127.0.0.1:7410
    environment: *traces
    networks: [retailer, traces]
    ports: ["127.0.0.1:7401:7401"]

  media-kafka:
    <<: *kafka
    environment:
      <<: *broker
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://media-kafka:9092
    networks: [media]
    volumes: ["media-kafka:/var/lib/kafka/data"]

  media-redis:
    <<: *redis
    networks: [media]
    volumes: ["media-redis:/data"]

  media-init:
    <<: *set-up
    command: >-
      init media --listen 0.0.0.0:7400 --address media-gateway:7400 --api 0.0.0.0:7402
      --kafka media-kafka:9092 --redis redis://media-redis:6379
    networks: [media]
    volumes: &media-set-up ["media:/var/lib/ninefold", "cards:/work", "./demo:/demo:ro,z"]

  media-register:
    <<: *set-up
    command: register retailer --id subscriber --share-with retailer --auto-approve
    networks: [media]
    volumes: *media-set-up
    depends_on:
      retailer-init: {condition: service_completed_successfully}
      media-init: {condition: service_completed_successfully}
      media-kafka: {condition: service_healthy}
      media-redis: {condition: service_healthy}

  media-matcher: &media
    <<: *service
    command: serve matcher --health 127.0.0.1:7410
    networks: [media]
    volumes: ["media:/var/lib/ninefold", "./demo:/demo:ro,z"]
    depends_on:
      media-register: {condition: service_completed_successfully}

  media-trainer:
    <<: *media
    image: ninefold:0.1.0
    command: serve trainer --health 127.0.0.1:7410

  media-gateway:
    <<: *media
    command: serve gateway --health 127.0.0.1:7410
    networks: [media, link]

  media-coordinator:
    <<: *media
    command: serve coordinator --health 127.0.0.1:7410
    environment: *traces
    networks: [media, traces]
    ports: ["127.0.0.1:7402:7402"]

networks:
  retailer:
  media:
  link:
  traces:

volumes:
  cards:
  retailer:
  retailer-kafka:
  retailer-redis:
  media:
  media-kafka:
  media-redis:

# A whole installation on one machine. docs/how-to/run-your-own-workers.md says how to use it.
name: nightcrew

x-nightcrew: &nightcrew
  build:
    context: .
    args:
      UID: ${NIGHTCREW_UID:-1000}
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  depends_on:
    namespace: { condition: service_completed_successfully }

x-shared: &shared
  TEMPORAL_ADDRESS: temporal:7233
  NIGHTCREW_JOURNAL: postgresql://nightcrew:${POSTGRES_PASSWORD:-nightcrew}@postgres/nightcrew

x-job: &job
  image: temporalio/admin-tools:1.30.1
  restart: on-failure:10
  entrypoint: [/bin/sh]
  volumes:
    - ./deploy/temporal:/deploy:ro

services:
  postgres:
    image: postgres:16
    restart: unless-stopped
    # Temporal's four services and each worker hold a pool of connections.
    command: [postgres, -c, max_connections=400]
    environment:
      POSTGRES_USER: nightcrew
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-nightcrew}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # By TCP, since the server that sets up a new volume answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, nightcrew]
      interval: 2s
      retries: 60

  schema:
    <<: *job
    command: [/deploy/schema.sh]
    environment:
      SQL_PASSWORD: ${POSTGRES_PASSWORD:-nightcrew}
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.30.1
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: "5432"
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: nightcrew
      POSTGRES_PWD: ${POSTGRES_PASSWORD:-nightcrew}
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /deploy/tuning.yaml
    volumes:
      - ./deploy/temporal:/deploy:ro
    ports:
      - 127.0.0.1:7233:7233
    healthcheck:
      test: [CMD, nc, -z, 127.0.0.1, "7233"]
      interval: 2s
      retries: 60
    depends_on:
      schema: { condition: service_completed_successfully }

  namespace:
    <<: *job
    command: [/deploy/namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: { condition: service_healthy }

  temporal-ui:
    image: temporalio/ui:2.34.0
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    ports:
      - 127.0.0.1:8233:8080
    depends_on:
      temporal: { condition: service_healthy }

  worker:
    <<: *nightcrew
    environment:
      <<: *shared
      NIGHTCREW_LIMITS: /etc/nightcrew/limits.toml
    env_file:
      - { path: deploy/worker.env, required: false }
    volumes:
      - ${NIGHTCREW_REPOS:-./repos}:/repos
      - ./deploy/limits.toml:/etc/nightcrew/limits.toml:ro
    # bubblewrap needs no capability. But Docker's usual profiles forbid it a user namespace and
    # mounts, and the kernel refuses it a new /proc where Docker has masked parts of the old one.
    security_opt:
      - no-new-privileges:true
      - seccomp=unconfined
      - apparmor=unconfined
      - systempaths=unconfined
    stop_grace_period: 21m  # It takes seconds, unless an effect is under way.
    healthcheck:
      test: [CMD, curl, --silent, --fail-with-body, --noproxy, "*", "http://127.0.0.1:9000/health"]
      interval: 15s
      start_period: 30s
    deploy:
      replicas: 2

  dashboard:
    <<: *nightcrew
    command: [nightcrew, web, --host, 0.0.0.0, --port, "7244"]
    environment: *shared
    security_opt:
      - no-new-privileges:true
    volumes:
      - dashboard:/var/lib/nightcrew/state
      - ${NIGHTCREW_REPOS:-./repos}:/repos:ro
    ports:
      - 127.0.0.1:7244:7244

volumes:
  postgres:
  dashboard:

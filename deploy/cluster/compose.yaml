# Postgres, Temporal's dev server and workers on one machine. See docs/deployment.md.
#   export POSTGRES_PASSWORD=... OPENAI_API_KEY=...
#   docker compose -f deploy/cluster/compose.yaml up -d --scale worker=4
name: orchestrator
services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_DB: runs
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password}
    ports:
      - 127.0.0.1:5432:5432
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1]
      interval: 2s
      retries: 30

  temporal:
    image: temporalio/temporal:1.7.3
    restart: unless-stopped
    # It asks for no password. 0.0.0.0 is inside the container; the ports below are loopback only.
    command: server start-dev --ip 0.0.0.0 --db-filename /home/temporal/temporal.db
    ports:
      - 127.0.0.1:7233:7233
      - 127.0.0.1:8233:8233 # UI
    volumes:
      - temporal:/home/temporal
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, -n, default]
      interval: 2s
      retries: 30

  worker:
    build:
      context: ../..
      dockerfile: deploy/cluster/Dockerfile
    restart: unless-stopped
    # For your own flows, mount their folder at /flows and name FILE.py:FLOW here.
    command: camel magicore sotopia kairos
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      ORCHESTRATOR_JOURNAL: postgresql://postgres@postgres/runs
      PGPASSWORD: ${POSTGRES_PASSWORD}
      OPENAI_API_KEY:
      OPENAI_BASE_URL:
      OTEL_EXPORTER_OTLP_ENDPOINT:
    stop_grace_period: 30s # above the worker's --drain
    depends_on:
      postgres: { condition: service_healthy }
      temporal: { condition: service_healthy }

volumes:
  postgres:
  temporal:

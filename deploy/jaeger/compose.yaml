# Jaeger v2 for one machine. Traces are kept in memory, and it asks for no password.
#   docker compose -f deploy/jaeger/compose.yaml up -d
#   export OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:4318
services:
  jaeger:
    image: jaegertracing/jaeger:2.20.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0 # inside the container; the ports below are loopback only
    ports:
      - 127.0.0.1:16686:16686 # UI
      - 127.0.0.1:4317:4317 # OTLP over gRPC
      - 127.0.0.1:4318:4318 # OTLP over HTTP

# A worker. Build it from the project's folder.
FROM python:3.11-slim
COPY pyproject.toml constraints.txt README.md /source/
COPY orchestrator /source/orchestrator
COPY nodes /source/nodes
COPY graphs /source/graphs
RUN pip install --no-cache-dir -c /source/constraints.txt "/source[temporal]" \
    && useradd --create-home worker
USER worker
WORKDIR /flows
ENTRYPOINT ["orchestrator", "worker"]

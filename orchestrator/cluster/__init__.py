"""Runs on many machines. Temporal spreads them over workers, and a Postgres journal holds them."""

from orchestrator.errors import require

require("temporalio", "psycopg", extra="temporal")

from orchestrator.cluster.catalog import Catalog, Target  # noqa: E402
from orchestrator.cluster.client import Cluster, connect  # noqa: E402
from orchestrator.cluster.temporal import ClusterError  # noqa: E402
from orchestrator.cluster.worker import serving  # noqa: E402

__all__ = ["Catalog", "Cluster", "ClusterError", "Target", "connect", "serving"]

"""Measurements as Markdown tables. A cell is one engine's result on one workload."""

from typing import Any

from benchmarks.figures import figure, markdown
from benchmarks.peers.catalog import FLOOR, OURS, PEERS, WORKLOADS

Cell = dict[str, Any]
Results = dict[str, dict[str, Cell]]  # by workload, then by engine


def headlines(workload: str, cells: dict[str, Cell]) -> dict[str, float]:
    key = WORKLOADS[workload].headline
    return {name: cell["metrics"][key] for name, cell in cells.items() if "metrics" in cell}


def summary(results: Results) -> str:
    rows = [["Workload", "Unit", "Ours", "Best peer", "Times faster", "Target", "Floor"]]
    rows[0].append("Ours / floor")
    for name, cells in results.items():
        workload, costs = WORKLOADS[name], headlines(name, cells)
        ours, floor = costs.pop(OURS, None), costs.pop(FLOOR, None)
        best = min(costs, key=costs.__getitem__, default=None)
        faster = costs[best] / ours if best and ours else None
        target = f"{workload.target:g}x" if workload.target else "-"
        if faster and workload.target:
            target += ", met" if faster >= workload.target else ", missed"
        row = [name, workload.metrics[workload.headline], figure(ours)]
        row += [f"{figure(costs[best])} {best}" if best else "-", figure(faster, "x"), target]
        rows.append([*row, figure(floor), figure(ours / floor if ours and floor else None, "x")])
    return markdown(rows)


def details(results: Results) -> str:
    cells = [pair for row in results.values() for pair in row.items()]
    engines = [engine for engine in (OURS, *PEERS, FLOOR) if engine in dict(cells)]
    versions = {engine: cell["version"] for engine, cell in cells if "version" in cell}
    rows = [["Workload", "Size", "Unit", *(f"{e} {versions.get(e, '')}".strip() for e in engines)]]
    for name, row in results.items():
        for key, label in WORKLOADS[name].metrics.items():
            shown = [
                figure(cell["metrics"][key]) if "metrics" in cell else cell["status"]
                for cell in (row[engine] for engine in engines)
            ]
            rows.append([name, f"{row[OURS]['n']:,}", label, *shown])
    return markdown(rows)

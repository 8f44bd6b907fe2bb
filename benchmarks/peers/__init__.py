"""This engine beside its peers. `python -m benchmarks.peers.compare` prints the tables."""

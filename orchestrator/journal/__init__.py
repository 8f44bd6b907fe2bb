"""Durable runs: what is recorded, where it is kept, and how a run goes on from it."""

"""Durable runs in the background of a server, and their events for its clients."""

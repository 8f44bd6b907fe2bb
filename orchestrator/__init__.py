"""An engine for graphs of agents."""

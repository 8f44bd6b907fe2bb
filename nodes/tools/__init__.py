"""What an agent can call: functions, agents, flows and MCP servers."""

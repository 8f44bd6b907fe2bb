"""Each study, through the command, against a loopback server."""

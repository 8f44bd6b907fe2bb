"""Running a flow: the scheduler, and what a node can do while it runs."""

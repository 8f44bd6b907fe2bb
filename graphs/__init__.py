"""The research systems, and the study machinery that they share."""

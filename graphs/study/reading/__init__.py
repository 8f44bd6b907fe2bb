"""The one reader of users' input files."""

"""Declaring, checking and drawing graphs."""

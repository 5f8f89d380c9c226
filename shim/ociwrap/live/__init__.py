"""Containers that are running: finding them, and reading or changing their kernel state."""

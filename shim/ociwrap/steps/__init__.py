"""The steps. Each takes the spec, the settings, the host and the decision; judge.py lists them."""

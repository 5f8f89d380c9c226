"""Finds the pods that operators make from custom resources."""

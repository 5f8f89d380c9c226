"""NVIDIA GPUs: what a container asks for, and what the host has."""

"""The OCI hooks that ociwrap injects. steps/own_hooks.py writes their command lines."""

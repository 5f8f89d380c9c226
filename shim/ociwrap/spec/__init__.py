"""Reading an OCI config as the runtime would, and getting at its parts."""

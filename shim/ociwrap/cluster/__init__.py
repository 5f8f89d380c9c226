"""A whole cluster, as `ociwrap status` reads it from the API server."""

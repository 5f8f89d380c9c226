"""The operator's policy. With a warm cache, `create` imports only `current` and `select`."""

"""The webhook, which refuses at the API server what the nodes would refuse later."""

"""Starts tiny real pods under a policy, for `doctor`, `policy check --trial` and the agent."""

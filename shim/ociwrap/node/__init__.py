"""The node: registering ociwrap with its engines, installing it there, and checking both."""

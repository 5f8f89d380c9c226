"""What the reconciler is to do. Nothing here reads the node, writes to it, or has a clock."""

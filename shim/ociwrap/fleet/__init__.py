"""The DaemonSet that keeps ociwrap on every node, and its agent."""

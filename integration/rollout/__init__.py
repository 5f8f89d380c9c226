"""Two nodes, with real Helm and Prometheus.

The tests share one cluster. Each first rolls out what it needs, if that is not there. The upgrade
from an earlier release needs an empty cluster, so it is the first test of the first file.
"""

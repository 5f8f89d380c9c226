"""The runtime commands that are judged, a file to each."""

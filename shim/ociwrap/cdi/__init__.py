"""Container Device Interface files, versions 0.3 to 1.1."""

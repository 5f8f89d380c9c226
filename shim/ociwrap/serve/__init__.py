"""`ociwrap serve`: interpreters that have started already, and wait for a call."""

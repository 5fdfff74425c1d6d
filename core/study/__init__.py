"""Studies: many runs, spread over cores or a cluster, and their tables and figures."""

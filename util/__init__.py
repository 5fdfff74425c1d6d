"""Plumbing that knows nothing of recommendation: flags, files, caches, tables, run folders and devices."""

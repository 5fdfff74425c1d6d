"""Stage 1: models of users, learned from a log."""

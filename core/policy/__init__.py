"""Stage 2: the state tracker, the actor, and their training by Tianshou."""

#!/usr/bin/env python3
"""Stages 2 and 3 on CoatEnv: plan a policy against a user model, and test it."""

from core.cli.train import main

if __name__ == "__main__":
    main("CIRS-RL-coat.py")

#!/usr/bin/env python3
"""Stage 1 on CoatEnv: learn a user model, or a static baseline, from the log."""

from core.cli.train import main

if __name__ == "__main__":
    main("CIRS-UserModel-coat.py")

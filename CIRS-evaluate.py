#!/usr/bin/env python3
"""Test a saved run under any exit rule or protocol, or look at one user's session."""

from core.cli.evaluate import main

if __name__ == "__main__":
    main()

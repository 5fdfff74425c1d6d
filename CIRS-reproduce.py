#!/usr/bin/env python3
"""Run a whole study, and write its tables and figures."""

from core.cli.reproduce import main

if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Download, check, generate or build data."""

from core.cli.data import main

if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Stages 2 and 3 on KuaishouEnv: plan a policy against a user model, and test it on real responses."""

from core.cli.train import main
from core.options import KuaishouPlan

if __name__ == "__main__":
    main(KuaishouPlan)

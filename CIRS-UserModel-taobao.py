#!/usr/bin/env python3
"""Stage 1 on VirtualTaobao: learn a causal user model, or a static baseline, from the log."""

from core.cli.train import main
from core.options import TaobaoFit

if __name__ == "__main__":
    main(TaobaoFit)

"""The only place that imports deepctr-torch.

Only its layers are used. The package's own start-up would also import its models, which takes a second, and start a
thread that asks PyPI for a newer version, with no timeout. So the package is registered without running that.
"""

import importlib.util
import sys

if "deepctr_torch" not in sys.modules and (_spec := importlib.util.find_spec("deepctr_torch")):
    sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)

from deepctr_torch.layers import CIN, DNN, CrossNet, InteractingLayer

__all__ = ["CIN", "DNN", "CrossNet", "InteractingLayer"]

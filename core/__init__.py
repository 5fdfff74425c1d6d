"""The CIRS method: user models, planning, policies, evaluation and studies. `core.api` serves saved runs."""

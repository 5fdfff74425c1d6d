"""The CIRS method. `core.api` is its Python interface, and `core.registry` is where new parts are added.

The folders follow the method's stages, and each imports only those before it: config, user_model, planning, policy,
learners, baselines, evaluation, tasks, runs, datasets, study, and then api and cli.
"""

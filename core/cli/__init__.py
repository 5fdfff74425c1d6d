"""Each script's `main`. Heavy imports wait until they are needed, so that `--help` is quick."""

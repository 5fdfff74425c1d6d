"""Each script's `main`. Heavy imports wait until the flags are parsed, so that `--help` and mistakes are quick."""

"""CoatEnv-v0: 290 shoppers and 300 coats, whose users leave when coats that people rate alike follow each other."""

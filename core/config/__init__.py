"""The scripts' own options, the recipes, and joining them with the options of the chosen parts."""

"""Stage 3: testing an agent against the true rewards, beside the yardsticks."""

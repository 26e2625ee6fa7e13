"""Design matrices from data frames: levels, contrasts and stateful transforms."""

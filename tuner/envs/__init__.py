"""Building, seeding and wrapping the user's environment. Nothing here knows of agents."""

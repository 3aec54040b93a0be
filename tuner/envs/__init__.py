"""Building, probing and seeding the user's environment. Nothing here knows of agents."""

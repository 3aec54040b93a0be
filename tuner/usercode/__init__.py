"""Finding, importing and watching the user's own code."""

"""The study file: reading it, validating it, and the search space that it describes."""

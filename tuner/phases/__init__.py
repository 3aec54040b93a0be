"""Deciding what to run: the search, the confirmation race and the test phase."""

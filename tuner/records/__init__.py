"""What a study remembers, as plain data, and the rules for its seeds and its scores."""

"""A job's work: environments, training on either engine, and evaluation."""

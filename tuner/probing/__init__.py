"""Experiments that show how an environment behaves. The check makes most of them, and a run makes a few."""

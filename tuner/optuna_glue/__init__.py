"""Optuna's trials and studies, for code that expects them."""

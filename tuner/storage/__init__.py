"""Optuna's storage is the study's only memory. docs/storage.md describes the format."""

"""One coordinator decides, workers compute, and Optuna's storage remembers."""

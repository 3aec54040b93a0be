"""Getting in and out: starter files, retraining, and exports."""

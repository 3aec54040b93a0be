"""Reading formats 1 and 2, which kept the record in the attributes of Optuna's studies and trials."""

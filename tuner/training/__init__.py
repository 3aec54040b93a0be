"""One run: build the model, train it on either engine, and score it. Also the check that comes before any run."""

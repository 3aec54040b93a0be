"""One run: build the model, train it on either engine, and score it."""

"""Speaker verification: examples, loss, embeddings, scores."""

"""This package adds up the log's documents. It is pure, so the registry and the verifier share one reading."""

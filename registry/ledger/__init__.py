"""The log's documents and what they add up to. Pure, so the registry and the verifier share one reading."""

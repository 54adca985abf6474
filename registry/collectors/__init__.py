"""Run an experiment's trials: through a Python function, OpenAI-compatible endpoints or an Inspect task."""

"""This package drafts a series, and takes one candidate through it."""

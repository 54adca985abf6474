"""This package answers `question: best`: it names one of many models that is within a margin of the best."""

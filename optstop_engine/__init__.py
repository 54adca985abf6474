"""The pure statistics: no I/O, no clock, no unseeded randomness."""

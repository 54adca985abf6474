"""This package holds the hashes and signatures: the Merkle tree, keys, signed notes and DSSE envelopes."""

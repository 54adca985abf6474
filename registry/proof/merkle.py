"""The Merkle tree of RFC 6962, section 2.1."""

from collections.abc import Iterable, Sequence
from hashlib import sha256

from plans import CheckFailed


def leaf_hash(leaf: bytes) -> bytes:
    return sha256(b"\x00" + leaf).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def root(leaves: Iterable[bytes]) -> bytes:
    return root_of_hashes([sha256(b"\x00" + leaf).digest() for leaf in leaves])


def root_of_hashes(level: Sequence[bytes]) -> bytes:
    """Pairs level by level. An odd node moves up unchanged, which gives the RFC's split."""
    if not level:
        return sha256().digest()
    while len(level) > 1:
        nodes = iter(level)
        paired = [sha256(b"\x01" + left + right).digest() for left, right in zip(nodes, nodes, strict=False)]
        level = [*paired, level[-1]] if len(level) % 2 else paired
    return level[0]


def peak_ends(size: int) -> list[int]:
    """The last leaf of each complete subtree that a tree of this size is made of, left to right."""
    ends = []
    while size:
        ends.append(size - 1)
        size &= size - 1
    return ends[::-1]


def grow(peaks: Sequence[bytes], size: int, leaf: bytes) -> list[bytes]:
    """The complete subtrees' hashes after one more leaf, in O(log size)."""
    grown = [*peaks, leaf_hash(leaf)]
    while size % 2:
        grown[-2:] = [node_hash(*grown[-2:])]
        size //= 2
    return grown


def root_of_peaks(peaks: Sequence[bytes]) -> bytes:
    if len(peaks) < 2:
        return root_of_hashes(peaks)
    return node_hash(peaks[0], root_of_peaks(peaks[1:]))


def prove_inclusion(hashes: Sequence[bytes], index: int) -> list[bytes]:
    """The audit path of one leaf, from the leaf towards the root."""
    if len(hashes) == 1:
        return []
    split = _split(len(hashes))
    if index < split:
        return [*prove_inclusion(hashes[:split], index), root_of_hashes(hashes[split:])]
    return [*prove_inclusion(hashes[split:], index - split), root_of_hashes(hashes[:split])]


def check_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], expected: bytes) -> None:
    """`leaf` is a leaf hash."""

    def climb(index: int, size: int, proof: Sequence[bytes]) -> bytes:
        if (size == 1) != (not proof):
            raise CheckFailed("The inclusion proof has the wrong length.")
        if size == 1:
            return leaf
        split = _split(size)
        if index < split:
            return node_hash(climb(index, split, proof[:-1]), proof[-1])
        return node_hash(proof[-1], climb(index - split, size - split, proof[:-1]))

    if not 0 <= index < size or climb(index, size, proof) != expected:
        raise CheckFailed(f"Entry {index} is not in the log of {size} entries.")


def prove_consistency(hashes: Sequence[bytes], old_size: int, *, whole: bool = True) -> list[bytes]:
    """That the tree of the first `old_size` leaves is a prefix of this one."""
    if old_size == len(hashes):
        return [] if whole else [root_of_hashes(hashes)]
    split = _split(len(hashes))
    if old_size <= split:
        return [*prove_consistency(hashes[:split], old_size, whole=whole), root_of_hashes(hashes[split:])]
    return [*prove_consistency(hashes[split:], old_size - split, whole=False), root_of_hashes(hashes[:split])]


def check_consistency(old_size: int, old: bytes, new_size: int, new: bytes, proof: Sequence[bytes]) -> None:
    def both_roots(old_size: int, size: int, proof: Sequence[bytes], whole: bool) -> tuple[bytes, bytes]:
        if old_size == size and len(proof) == (not whole):
            return (old, old) if whole else (proof[0], proof[0])
        if old_size == size or not proof:
            raise CheckFailed("The consistency proof has the wrong length.")
        split = _split(size)
        if old_size <= split:
            before, after = both_roots(old_size, split, proof[:-1], whole)
            return before, node_hash(after, proof[-1])
        before, after = both_roots(old_size - split, size - split, proof[:-1], False)
        return node_hash(proof[-1], before), node_hash(proof[-1], after)

    if not 0 < old_size <= new_size or both_roots(old_size, new_size, proof, True) != (old, new):
        raise CheckFailed(f"The log of {new_size} entries does not extend the one of {old_size}.")


def _split(size: int) -> int:
    """The largest power of two under `size`."""
    return 1 << (size - 1).bit_length() - 1

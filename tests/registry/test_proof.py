import hashlib
import json
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from plans import BadInput, CheckFailed
from registry.proof import merkle
from registry.proof.checkpoint import Checkpoint, open_checkpoint
from registry.proof.envelope import Envelope, Statement
from registry.proof.keys import PrivateKey, PublicKey


def by_definition(leaves):
    if len(leaves) < 2:
        return hashlib.sha256(b"\0" + leaves[0] if leaves else b"").digest()
    split = max(2**power for power in range(20) if 2**power < len(leaves))
    return hashlib.sha256(b"\1" + by_definition(leaves[:split]) + by_definition(leaves[split:])).digest()


def unhex(values):
    return [bytes.fromhex(value) for value in values]


@given(st.lists(st.binary(max_size=5), max_size=70))
def test_both_ways_to_a_root_follow_the_definition(leaves):
    peaks = []
    for size, leaf in enumerate(leaves):
        peaks = merkle.grow(peaks, size, leaf)
    assert merkle.root(leaves) == merkle.root_of_peaks(peaks) == by_definition(leaves)
    assert len(peaks) == len(merkle.peak_ends(len(leaves)))


def test_published_roots_and_proofs(shared):
    published = json.loads((shared / "reference/vectors/merkle/rfc6962.json").read_text())
    leaves = unhex(published["leaves"])
    hashes = list(map(merkle.leaf_hash, leaves))
    assert [merkle.root(leaves[:size]).hex() for size in range(9)] == published["roots_by_size"]
    for case in published["inclusion"]:
        assert merkle.prove_inclusion(hashes[: case["size"]], case["index"]) == unhex(case["proof"])
    for case in published["consistency"]:
        assert merkle.prove_consistency(hashes[: case["new_size"]], case["old_size"]) == unhex(case["proof"])


def test_every_proof_up_to_twenty_leaves_matches_another_implementation(shared):
    vectors = json.loads((shared / "reference/vectors/merkle/exhaustive-20.json").read_text())
    hashes = [merkle.leaf_hash(leaf) for leaf in unhex(vectors["leaves"])]
    assert [merkle.root_of_hashes(hashes[:size]).hex() for size in range(1, 21)] == vectors[
        "roots_from_size_1"
    ]
    for case in vectors["inclusion"]:
        assert merkle.prove_inclusion(hashes[: case["size"]], case["index"]) == unhex(case["proof"])
    for case in vectors["consistency"]:
        assert merkle.prove_consistency(hashes[: case["new_size"]], case["old_size"]) == unhex(case["proof"])


def spoiled(proof):
    yield [*proof, bytes(32)]
    for index in range(len(proof)):
        yield [*proof[:index], bytes(32), *proof[index + 1 :]]
        yield [*proof[:index], *proof[index + 1 :]]


@pytest.mark.parametrize("size", range(1, 14))
def test_proofs_hold_and_any_changed_hash_is_refused(size):
    hashes = [merkle.leaf_hash(bytes([leaf])) for leaf in range(size)]
    root = merkle.root_of_hashes(hashes)
    for index in range(size):
        proof = merkle.prove_inclusion(hashes, index)
        merkle.check_inclusion(hashes[index], index, size, proof, root)
        for wrong in spoiled(proof):
            with pytest.raises(CheckFailed):
                merkle.check_inclusion(hashes[index], index, size, wrong, root)
        old, proof = merkle.root_of_hashes(hashes[: index + 1]), merkle.prove_consistency(hashes, index + 1)
        merkle.check_consistency(index + 1, old, size, root, proof)
        for wrong in spoiled(proof):
            with pytest.raises(CheckFailed):
                merkle.check_consistency(index + 1, old, size, root, wrong)


def test_no_changed_byte_of_a_checkpoint_is_accepted():
    key, checkpoint = PrivateKey.generate(), Checkpoint("lookseal/test", 7, bytes(range(32)))
    note = checkpoint.sign(key)
    assert open_checkpoint(note, [key.public])[0] == checkpoint
    for index in range(len(note)):
        with pytest.raises(CheckFailed):
            open_checkpoint(note[:index] + bytes([note[index] ^ 1]) + note[index + 1 :], [key.public])


def test_an_envelope_names_only_its_signers():
    signer, other = PrivateKey.generate(), PrivateKey.generate()
    envelope = Envelope.sign(Statement.of("seal", {"plan": "sha256:00"}, {"x": 1}), signer)
    assert envelope.signers([other.public, signer.public]) == [signer.public]
    assert envelope.statement().is_about("seal", {"plan": "sha256:00"})
    assert not envelope.statement().is_about("signoff", {"plan": "sha256:00"})


def test_an_openssh_key_with_a_passphrase(tmp_path):
    subprocess.run(
        ["ssh-keygen", "-q", "-t", "ed25519", "-a", "1", "-N", "", "-f", tmp_path / "id"], check=True
    )
    public = PublicKey.parse((tmp_path / "id.pub").read_text())
    assert PrivateKey.load(tmp_path / "id").public == public == PublicKey.parse(str(public))
    subprocess.run(["ssh-keygen", "-q", "-p", "-a", "1", "-N", "secret", "-f", tmp_path / "id"], check=True)
    assert PrivateKey.load(tmp_path / "id", "secret").public == public
    for wrong in (None, "guess"):
        with pytest.raises(BadInput):
            PrivateKey.load(tmp_path / "id", wrong)


def test_a_saved_key_is_private_and_never_replaced(tmp_path):
    PrivateKey.generate().save(tmp_path / "key")
    assert (tmp_path / "key").stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileExistsError):
        PrivateKey.generate().save(tmp_path / "key")

import nkeys
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from meshwatch.protocol.keys import BadKey, KeyPair, is_public_key, verify
from tests.protocol.strategies import key_pairs

BASE32 = st.sampled_from("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567")


@given(key_pairs, st.binary())
def test_keys_and_signatures_agree_with_the_nkeys_library(key, data):
    theirs = nkeys.from_seed(key.reveal_seed().encode())
    assert theirs.public_key.decode() == key.public
    assert theirs.sign(data) == key.sign(data)


@given(key_pairs)
def test_a_seed_gives_its_key_back_and_never_shows(key):
    assert KeyPair.from_seed(f" {key.reveal_seed()}\r\n").public == key.public
    assert key.reveal_seed() not in repr(key)


@given(key_pairs, st.binary())
def test_a_signature_holds_for_its_data_and_key_only(key, data):
    signature = nkeys.from_seed(key.reveal_seed().encode()).sign(data)  # Ours would be remembered.
    assert verify(key.public, data, signature)
    assert not verify(key.public, data, bytes([signature[0] ^ 1]) + signature[1:])
    assert not verify(key.public, data + b"\0", signature)
    assert not verify(key.public, data, signature[:-1])
    assert not verify(KeyPair.generate().public, data, signature)


@given(key_pairs, st.integers(0, 55), BASE32)
def test_one_wrong_letter_is_caught_and_not_quoted(key, place, letter):
    public, seed = (it[:place] + letter + it[place + 1 :] for it in (key.public, key.reveal_seed()))
    assume(public != key.public and seed != key.reveal_seed())
    assert not is_public_key(public)
    with pytest.raises(BadKey) as refused:
        KeyPair.from_seed(seed)
    assert seed[4:20] not in str(refused.value)


def test_other_things_are_not_public_keys():
    key = KeyPair.generate()
    others = [None, 7, "", "é" * 56, key.public.lower(), f"{key.public}\n", key.reveal_seed()]
    of_no_kind = "BAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAZBO"
    assert not any(map(is_public_key, [*others, of_no_kind]))

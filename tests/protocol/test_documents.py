from meshwatch.protocol.documents import named_digest


def test_a_files_digest_is_the_standards_known_answer():
    """The checks and the lab both use it, so their agreeing would not show a mistake."""
    known = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert named_digest(b"abc") == f"sha256:{known}"

"""Generated values that the protocol's property tests share."""

from hypothesis import strategies as st

from meshwatch.protocol.keys import KeyKind, KeyPair

key_pairs = st.builds(KeyPair, st.binary(min_size=32, max_size=32), st.sampled_from(KeyKind))
json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=8,
)
json_objects = st.dictionaries(st.text(max_size=4), json_values, max_size=4)

from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol.fencing import BEGIN, END, Provenance, frame

PIECES = [BEGIN, END, "===", "-", " ", "a", *"\n\r\v\f\x00\x1c\x85\u2028\u2029"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_sender_can_start_a_line_with_a_marker(text):
    lines = frame(text, Provenance("sender", "now")).splitlines()
    assert [line for line in lines[1:] if line.startswith(("---", "==="))] == [BEGIN, END]

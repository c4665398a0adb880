from meshwatch.console.lines import RawMessage
from meshwatch.console.transcript import MAX_BYTES, MAX_LINES, Transcript
from meshwatch.protocol.dialect import V0_3


def arrival(data):
    return RawMessage(0.0, "in", "a.b", data, V0_3, simulated=False)


async def test_it_keeps_the_newest_and_counts_the_rest():
    transcript = Transcript()
    for number in range(3 * MAX_LINES):
        transcript.add(arrival(b"%d" % number))
        if number == MAX_LINES + 10:
            await transcript.flush()
    await transcript.flush()
    page = transcript.page()
    assert [int(line.body) for line in page.lines] == list(range(2 * MAX_LINES, 3 * MAX_LINES))
    assert page.dropped == 2 * MAX_LINES


async def test_a_listener_gets_a_long_backlog_unless_it_is_cut():
    heard = []
    transcript = Transcript(heard.append, backlog=3 * MAX_LINES)
    for cut in (False, True):
        for _ in range(2 * MAX_LINES):
            transcript.add(arrival(b"x"))
        if cut:
            transcript.cut_backlog()
        await transcript.flush()
    assert (len(heard), transcript.skipped) == (3 * MAX_LINES, MAX_LINES)


async def test_large_messages_are_bounded_in_bytes():
    transcript = Transcript()
    for _ in range(5):
        transcript.add(arrival(b" " * (MAX_BYTES // 4)))
    await transcript.flush()
    assert (len(transcript.page().lines), transcript.page().dropped) == (4, 1)


async def test_anything_from_the_wire_makes_a_printable_line():
    transcript = Transcript()
    odd = [
        b"\xff\x1b]52;c;x\x07",
        b'{"from": 1, "sig": [], "type": "respond", "error": "\\u001b[2J"}',
        b'{"from": "\\ud800", "sig": "x", "type": "respond", "payload": {"chunk_index": {}}}',
        b'{"from": null, "type": "respond", "payload": {"status": []}}',
    ]
    for data in odd:
        transcript.add(arrival(data))
    await transcript.flush()
    lines = transcript.page().lines
    assert [line.kind for line in lines] == ["data", "error", "chunk", "answer"]
    assert all(f"{line.text}{line.why}".isprintable() for line in lines)

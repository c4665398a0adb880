from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshwatch.protocol.instants import instant, parse_instant

MILLISECONDS = st.integers(0, 4_000_000_000_000)


@given(MILLISECONDS)
def test_an_instant_keeps_its_millisecond(milliseconds):
    assert round(parse_instant(instant(milliseconds / 1000)) * 1000) == milliseconds


@given(st.integers(0, 4_000_000_000), st.integers(-1439, 1439))
def test_every_zone_names_the_same_moment(seconds, minutes):
    written = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=minutes))).isoformat()
    assert parse_instant(written) == parse_instant(written.lower()) == seconds


@pytest.mark.parametrize(
    "text",
    [
        "2027-03-09",
        "2027-03-09T08:30:00",
        "2027-03-09T08:30Z",
        "2027-02-30T08:30:00Z",
        "2027-03-09T08:30:00+24:00",
        "2027-03-09T08:30:00+00:99",
        "2027-03-09T08:30:00Z\n",
        "٢٠٢٧-03-09T08:30:00Z",
        1_804_581_000,
        None,
    ],
)
def test_anything_less_is_not_an_instant(text):
    assert parse_instant(text) is None

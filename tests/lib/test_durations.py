from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate.durations import format_duration, iso_time, parse_duration


@pytest.mark.parametrize(("text", "seconds"), [("500ms", 0.5), (" 1H 30 min ", 5400), ("1.5h", 5400), ("2d", 172800)])
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "30", "-1s", "0s", "1,5h", "3 months", "1h30", "1e9s"])
def test_unclear_durations_are_refused(text):
    with pytest.raises(ValueError, match="must be"):
        parse_duration(text)


@given(st.floats(1, 1e8))
def test_what_is_printed_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.26)


@given(st.integers(0, 4 * 10**12))
def test_iso_time_keeps_the_millisecond(ms):
    assert datetime.fromisoformat(iso_time(ms / 1000)) == datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms)

"""The rules that say when a turn is over and when it is next polled."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate_broker.assistant.history import History
from devicegate_broker.assistant.records import DOUBT_SECONDS, Chat, Turn, arrived, judge
from devicegate_broker.assistant.watchers import poll_interval
from devicegate_broker.owners import Owner

ALICE = Owner("acme", "", "alice")
LATE = 100 + DOUBT_SECONDS + 1


def sent(**fields):
    return Turn("ours", ALICE, "digest", "t1", "m1", **fields)


def history(turn="t1", user="m1", outcome="completed", active=False, at=100):
    state = turn and {"id": turn, "phase": "closed", "outcome": outcome}
    return History([{"id": user, "role": "user", "parts": []}], True, [], active, state, outcome, at)


@pytest.mark.parametrize(
    ("turn", "seen", "verdict"),
    [
        pytest.param(sent(), history(at=1e9), None, id="a send still on its way is never lost"),
        pytest.param(sent(), history("t2", "m2"), "ended", id="a new turn has settled"),
        pytest.param(sent(), history("t2", "m2", None), None, id="a new turn is not yet active"),
        pytest.param(sent(), history(user="m2"), None, id="the message shows before its turn"),
        pytest.param(sent(replied=True), history(), "ended", id="the reply has come"),
        pytest.param(sent(seen_active=True), history(None, "m2"), "ended", id="no turn state"),
        pytest.param(sent(seen_active=True), history(), None, id="an overtaken read"),
        pytest.param(sent(doubt_since=100), history(at=101), None, id="history may lag"),
        pytest.param(sent(doubt_since=100), history(at=LATE), "lost", id="nothing came"),
        pytest.param(sent(doubt_since=100), history(user="m2", at=LATE), "ended", id="a message with no turn"),
        pytest.param(Turn("x", seen_active=True), history(), "ended", id="an outside turn"),
        pytest.param(Turn("x", doubt_since=100), history(outcome="awaiting-input"), None, id="may restart"),
        pytest.param(Turn("x", doubt_since=100), history(), "ended", id="restarted and ended"),
        pytest.param(Turn("x", doubt_since=100), history(outcome="awaiting-input", at=LATE), "ended", id="did not"),
    ],
)
def test_verdicts(turn, seen, verdict):
    assert judge(turn, seen) == verdict


@given(
    st.builds(sent, seen_active=st.booleans(), replied=st.booleans(), doubt_since=st.sampled_from([0, 100])),
    st.builds(
        history,
        st.sampled_from([None, "t1", "t2"]),
        st.sampled_from(["m1", "m2"]),
        st.sampled_from([None, "completed", "awaiting-input"]),
        st.booleans(),
        st.sampled_from([100, LATE, 1e9]),
    ),
)
def test_a_running_turn_never_times_out_and_an_arrived_message_is_never_lost(turn, seen):
    verdict = judge(turn, seen)
    if seen.active:
        assert verdict is None
    elif turn.doubt_since and seen.read_at >= LATE:
        assert verdict == ("ended" if arrived(turn, seen) else "lost")
    else:
        assert verdict != "lost"


@given(st.floats(-100, 1e9), st.booleans(), st.integers(0, 2000))
def test_the_pace_is_bounded_and_slower_on_a_card(age, awaited, failures):
    def interval(*cards):
        return poll_interval(Chat("c", "acme", open_cards=cards, awaited_until=2e9 * awaited), failures, age)

    assert 1 <= interval() <= interval("card") <= 30
    assert failures or interval("card") >= 3


def test_polls_back_off_unless_someone_waits():
    assert [poll_interval(Chat("c", "acme"), 0, age) for age in (0, 8, 600)] == [1, 2, 5]
    assert poll_interval(Chat("c", "acme", awaited_until=700), 0, 600) == 1
    assert [poll_interval(Chat("c", "acme"), failures, 0) for failures in (1, 2, 3, 9)] == [2, 4, 8, 30]

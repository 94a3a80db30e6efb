from hypothesis import given
from hypothesis import strategies as st

from devicegate_broker.assistant.history import curate, pending, without_cards


def history_of(*parts):
    return curate([{"id": "m", "role": "assistant", "parts": [part]} for part in parts], True, {}, 0)


def question(state="input-available", **given):
    return {"type": "tool-question", "toolCallId": "call", "state": state, "input": given}


def test_a_question_goes_by_its_own_id_and_else_by_its_call():
    assert [card.id for card in history_of(question(questionID="que"), question(questionID=None)).cards] == [
        "que",
        "call",
    ]


def test_a_card_that_shows_twice_counts_once_and_in_its_later_state():
    assert len(history_of(question(), question()).cards) == 1
    for state in ("output-available", "output-error"):
        assert history_of(question(), question(state)).cards == []
    assert history_of(question("input-streaming")).cards == []


def test_an_answered_card_is_closed_in_the_messages_too():
    history = without_cards(history_of(question()), {"call"})
    assert history.cards == [] and history.messages[0]["parts"][0]["state"] != "input-available"


NAMES = st.sampled_from(["type", "state", "input", "toolCallId", "questionID", "text", "id", "outcome"])
WORDS = st.sampled_from([None, 1, "", "text", "tool-question", "tool-hitl-approval", "input-available"])
VALUES = st.recursive(WORDS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner), max_leaves=6)


@given(st.lists(VALUES | st.dictionaries(NAMES, WORDS), max_size=3) | VALUES, VALUES)
def test_any_shape_of_parts_and_turn_is_tolerated(parts, state):
    history = curate([{"role": "assistant", "parts": parts}], True, {"turnState": state}, 0)
    assert isinstance(history.reply_text(), str) and isinstance(history.turn_id, str)
    assert sum(map(len, pending(history.cards).values())) == len({card.id for card in history.cards})

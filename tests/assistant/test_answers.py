import pytest

from devicegate.refusal import Refusal
from devicegate_broker.assistant.answers import checked_answers

DAY = {"options": [{"label": "Friday"}, {"label": "Saturday"}]}


def test_a_label_is_sent_as_the_card_spells_it():
    assert checked_answers([DAY], [[{"label": " friday\r\n", "custom": ""}]]) == [[{"label": "Friday"}]]


@pytest.mark.parametrize("questions", [None, [], [None], [{"title": "Anything?"}]])
def test_what_a_card_does_not_state_is_not_enforced(questions):
    answers = [[{"label": "a"}, {"custom": " b "}]]
    assert checked_answers(questions, answers) == answers


@pytest.mark.parametrize(
    ("question", "answers", "cause"),
    [
        (DAY, [[{"label": "Friday"}], [{"label": "Friday"}]], "1 question"),
        (DAY, [[{"label": "Monday"}]], "not among the labels"),
        (DAY, [[{}]], "needs"),
        (DAY, [[{"custom": " \n"}]], "needs"),
        (DAY | {"custom": False}, [[{"custom": "Monday"}]], "cannot be custom"),
        (DAY | {"multiple": False}, [[{"label": "Friday"}, {"label": "Saturday"}]], "takes one"),
    ],
)
def test_an_answer_that_does_not_fit_is_refused_with_its_cause(question, answers, cause):
    with pytest.raises(Refusal) as raised:
        checked_answers([question], answers)
    assert raised.value.code == "invalid_argument" and cause in raised.value.message

"""The simulator as the official SDK sees it, with every reply held to the SDK's own models."""

import mobilerun_sdk
import pytest

from tests.support.mobilerun import mobilerun_key, simulated_mobilerun


@pytest.fixture
def mobilerun():
    with simulated_mobilerun("flat") as mobilerun:
        mobilerun.service.cutoff_seconds, mobilerun.service.cutoff_status = 0.01, 200
        yield mobilerun


def client_of(mobilerun, tenant="acme"):
    return mobilerun_sdk.Mobilerun(
        api_key=mobilerun_key(tenant), base_url=mobilerun.base_url, max_retries=0, _strict_response_validation=True
    )


@pytest.fixture
def sdk(mobilerun):
    with client_of(mobilerun) as client:
        yield client.assistant.conversations


@pytest.fixture
def chat(sdk):
    return sdk.create(title="Dinner").session.id


def refusal(call, *arguments, **options):
    with pytest.raises(mobilerun_sdk.APIStatusError) as raised:
        call(*arguments, **options)
    return raised.value.status_code, raised.value.body.get("code")


def open_card(sdk, chat):
    messages = sdk.history(session_id=chat).to_dict()["messages"]
    (card,) = [part for message in messages for part in message["parts"] if part.get("state") == "input-available"]
    return card


def test_sessions_belong_to_an_account_and_creates_are_idempotent(mobilerun, sdk, chat):
    other = sdk.create(title="Lunch", idempotency_key="k").session.id
    assert sdk.create(title="Lunch", idempotency_key="k").session.id == other
    assert refusal(sdk.create, title="Tea", idempotency_key="k") == (422, "idempotency_key_reused")
    assert [session.id for session in sdk.list().sessions] == [other, chat]
    sdk.update(chat, pinned=True)
    assert [session.id for session in sdk.list().sessions] == [chat, other]
    assert not sdk.update(chat, status="archived").session.pinned
    assert [session.id for session in sdk.list().sessions] == [other]
    assert refusal(sdk.send, session_id=chat, message="hi")[0] == 404
    assert refusal(client_of(mobilerun, "globex").assistant.conversations.history, session_id=other)[0] == 404
    assert refusal(client_of(mobilerun, "nobody").assistant.conversations.list)[0] == 401


def test_a_first_message_leads_through_a_question_and_an_approval(sdk, chat):
    assert sdk.send(session_id=chat, message="Book a table").error_text.startswith("Turn exceeded 110s")
    answer = {"question_id": open_card(sdk, chat)["input"]["questionID"], "answers": [[{"label": "Friday"}]]}
    assert refusal(sdk.answer_question, **answer | {"answers": [[]]})[0] == 400
    for _ in range(2):
        assert sdk.answer_question(**answer, idempotency_key="k").ok
    assert refusal(sdk.answer_question, **answer)[0] == 404
    assert sdk.reject_question(question_id=answer["question_id"]).ok
    permission = open_card(sdk, chat)["toolCallId"]
    assert refusal(sdk.answer_permission, permission_id=permission, response="always")[0] == 400
    assert sdk.history(session_id=chat).turn_active
    sdk.answer_permission(permission_id=permission, response="once")
    assert sdk.history(session_id=chat).last_turn_outcome == "completed"


def test_every_outcome(mobilerun, sdk, chat):
    mobilerun.service.slow_seconds, mobilerun.service.cutoff_seconds = 0, 30
    outcomes = {"reply": "completed", "error": "error", "crash": "crash-recovered", "budget": "aborted"}
    for word, outcome in (outcomes | {"await": "awaiting-input"}).items():
        assert sdk.send(session_id=chat, message=f"#{word}").chat_session_id == chat
        assert sdk.history(session_id=chat).turn_state.outcome == outcome
    dead = sdk.send(session_id=chat, message="#stillborn")
    assert (dead.assistant_text, dead.error_text) == ("", "Bad Gateway")


def test_every_refusal(mobilerun, sdk, chat):
    mobilerun.service.cutoff_status = 504
    other = sdk.create(title="Lunch").session.id
    assert refusal(sdk.send, session_id=chat, message="#slow")[0] == 504
    assert refusal(sdk.send, session_id=chat, message="hi") == (409, None)
    assert refusal(sdk.update, chat, status="archived") == (409, None)
    mobilerun.account("acme").max_turns = 1
    assert refusal(sdk.send, session_id=other, message="hi") == (409, "parallel_limit_reached")
    assert refusal(sdk.send, session_id=other, message="#broke")[0] == 402
    assert refusal(sdk.send, session_id=other, message="#replaced") == (410, "session_machine_replaced")
    assert sdk.abort(session_id=chat).ok
    assert sdk.with_raw_response.abort(session_id=chat).status_code == 204


def test_the_paged_route_counts_turns_and_shows_open_cards_only_on_the_newest_page(mobilerun, sdk, chat):
    """This release of the SDK has no method for that route, so it only carries the request."""
    for message in ("#reply", "#reply", "#approval"):
        sdk.send(session_id=chat, message=message)
    mobilerun.service.route = "paged"

    def page(**query):
        path = f"/assistant/chat/sessions/{chat}/messages"
        return client_of(mobilerun).get(path, cast_to=object, options={"params": query})

    newest = page(limit=2)
    older = page(limit=2, before=newest["firstId"])
    assert [message.get("synthetic") for message in newest["data"]] == [None, None, None, True]
    assert newest["hasMore"] and newest["turn"]["turnActive"]
    assert (len(older["data"]), older["hasMore"], older["turn"]) == (2, False, None)
    assert refusal(page, before="unknown")[0] == refusal(page, limit=21)[0] == 400
    assert refusal(sdk.history, session_id=chat)[0] == 404

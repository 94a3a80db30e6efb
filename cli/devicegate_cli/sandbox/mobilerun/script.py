"""What a simulated turn does, chosen by the `#words` in its message and done in their order."""

import re
import secrets
from typing import Any

Json = dict[str, Any]

WORDS = {
    "reply": "answers at once",
    "question": "asks one question",
    "questions": "asks two questions on one card",
    "approval": "asks for an approval",
    "slow": "works for a while",
    "hold": "works until it is aborted",
    "tools": "reasons and calls a tool",
    "error": "fails",
    "crash": "ends as crash-recovered",
    "budget": "is aborted by the platform",
    "await": "ends as awaiting-input, and leaves a question open",
    "stillborn": "dies at birth",
    "broke": "is refused with 402",
    "replaced": "is refused with 410, as is every later message",
}
OUTCOMES = {"error": "error", "crash": "crash-recovered", "budget": "aborted"}


def steps_of(message: str, first: bool) -> list[str]:
    chosen = [word for word in re.findall(r"#(\w+)", message.lower()) if word in WORDS]
    return chosen or (["question", "approval"] if first else [])


def card_part(word: str) -> Json:
    call = f"call_{secrets.token_hex(8)}"
    if word == "approval":
        card_id = f"per_{secrets.token_hex(13)}"
        asked = {"action": "devices.reset", "title": "Wipe the test phone?", "params": {"deviceId": "sandbox-1"}}
        given: Json = {"permissionID": card_id, "callID": call, **asked}
        return {"type": "tool-hitl-approval", "toolCallId": card_id, "state": "input-available", "input": given}
    questions = [_question("Which day suits you?", "Day", "Friday", "Saturday")]
    if word == "questions":
        questions.append(_question("At what time?", "Time", "6pm", "8pm"))
    given = {"questionID": f"que_{secrets.token_hex(13)}", "questions": questions}
    return {"type": "tool-question", "toolCallId": call, "state": "input-available", "input": given}


def _question(text: str, header: str, *labels: str) -> Json:
    options = [{"label": label, "description": f"Choose {label}"} for label in labels]
    return {"question": text, "header": header, "options": options, "multiple": False}


def tool_parts() -> list[Json]:
    call = {"toolCallId": f"call_{secrets.token_hex(8)}", "state": "output-available"}
    return [
        {"type": "step-start"},
        {"type": "reasoning", "text": "raw reasoning"},
        {"type": "tool-browser", **call, "input": {"url": "https://example.com/"}, "output": "raw tool output"},
    ]

"""Checks `answers` against a card's questions."""

from typing import Any

from devicegate.refusal import Refusal, quoted
from devicegate_broker.assistant.history import Json, objects


def checked_answers(questions: Any, answers: list[list[Json]]) -> list[list[Json]]:
    """Gives them with each label as the card spells it. What a card does not state is not enforced."""
    items = questions if isinstance(questions, list) and questions else [{}] * len(answers)
    if len(answers) != len(items):
        raise Refusal("invalid_argument", f"answers needs one list for each of the card's {len(items)} question(s).")
    return [
        _checked(f"answers[{index}]", item if isinstance(item, dict) else {}, selections)
        for index, (item, selections) in enumerate(zip(items, answers, strict=True))
    ]


def _checked(where: str, question: Json, selections: list[Json]) -> list[Json]:
    if len(selections) > 1 and question.get("multiple") is False:
        raise Refusal("invalid_argument", f"{where} has several selections, and that question takes one.")
    labels = [option["label"] for option in objects(question.get("options")) if isinstance(option.get("label"), str)]
    by_spelling = {label.strip().casefold(): label for label in labels}
    checked = []
    for selection in selections:
        label, custom = (selection[name] if selection.get(name, "").strip() else "" for name in ("label", "custom"))
        if not label and not custom:
            raise Refusal("invalid_argument", f"{where} needs {{label}}, {{custom}} or both in each selection.")
        if custom and question.get("custom") is False:
            raise Refusal("invalid_argument", f"{where} cannot be custom text. Choose a label: {labels}.")
        if label and labels and label not in labels:
            if label.strip().casefold() not in by_spelling:
                other = "" if question.get("custom") is False else " For anything else use {custom}."
                raise Refusal("invalid_argument", f"{where}: {quoted(label)} is not among the labels {labels}.{other}")
            label = by_spelling[label.strip().casefold()]
        checked.append({name: value for name, value in (("label", label), ("custom", custom)) if value})
    return checked

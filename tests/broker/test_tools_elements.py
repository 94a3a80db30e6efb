"""Reading elements, on simulated phones."""

import pytest

from tests.broker.test_tools_gestures import both, recorded_phone


@both
async def test_the_focused_field_is_found_and_read(platform):
    async with recorded_phone(platform) as phone:
        phone.farm.clear_faults()
        note = await phone.find("note")
        await phone("gesture", action="tap", elementUUID=note)
        await phone("set_value", elementUUID=note, text="milk")
        assert (await phone("get_active_element")).startswith(f"elementId '{note}'\n")
        assert (await phone("get_text", elementUUID=note)).endswith("Text: milk")
        assert (await phone("get_element_attribute", elementUUID=note, attribute=" enabled")).endswith("enabled: true")
        phone.farm.respond("/active", 200, {"value": {}})
        assert (await phone.refusal("get_active_element")).code == "not_found"


@pytest.mark.parametrize(
    ("value", "shown"), [(None, "a/b is not set."), (False, "a/b: false"), ("", "a/b: "), ({"x": 1}, 'a/b: {"x":1}')]
)
async def test_an_attribute_is_shown_as_the_driver_gave_it(value, shown):
    async with recorded_phone("ios") as phone:
        phone.farm.respond("/element/card/attribute/a%2Fb$", 200, {"value": value})
        assert await phone("get_element_attribute", elementUUID="card", attribute="a/b") == f"elementId 'card'\n{shown}"
        assert (
            await phone.refusal("get_element_attribute", elementUUID="card", attribute="..")
        ).code == "invalid_argument"

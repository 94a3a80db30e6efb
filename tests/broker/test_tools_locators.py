"""Generated selectors, tried on simulated phones and with a small reader of XPath. No real driver runs them here."""

import json
import re
import threading
from xml.etree.ElementTree import Element, SubElement, tostring

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devicegate.refusal import Refusal
from devicegate_broker.workers.appium.tools import locators
from tests.broker.test_tools_gestures import both, recorded_phone

BUTTON = "XCUIElementTypeButton"


def listed(result):
    return json.loads(json.loads(result)["content"][0]["text"])["interactableElements"]


def selectors(source, platform):
    return [element["locators"] for element in listed(locators.locators_result(source, platform))]


def matches(root, xpath):
    if numbered := re.fullmatch(r"\(//([\w.]+)\)\[(\d+)\]", xpath):
        return [list(root.iter(numbered[1]))[int(numbered[2]) - 1]]
    literal = r""""[^"]*"|'[^']*'"""
    form = rf"//([\w.]+)\[@([\w-]+)=({literal}|concat\((?:{literal})(?:, (?:{literal}))+\))\]"
    tag, name, expression = re.fullmatch(form, xpath).groups()
    value = "".join(part[1:-1] for part in re.findall(literal, expression))
    return [node for node in root.iter(tag) if node.get(name) == value]


@both
async def test_selectors_find_their_elements_on_a_phone(platform):
    async with recorded_phone(platform) as phone:
        elements = listed(await phone.worker.call("generate_locators", {}, phone.remote, 10))
        named = [element["locators"] for element in elements if "accessibility id" in element["locators"]]
        found = [await phone.find(one["accessibility id"]) for one in named]
        assert found == [await phone.find(one["xpath"], "xpath") for one in named]
        assert await phone.find("save") in found
        assert all(element["displayed"] for element in elements)


@given(
    st.lists(st.tuples(st.sampled_from([BUTTON, "a.TextView"]), st.text("a\"'\\`]<&\n é", max_size=5), st.booleans()))
)
def test_each_xpath_finds_its_own_element_and_no_other(rows):
    root = parent = Element("hierarchy")
    for tag, text, nest in rows:
        node = SubElement(parent, tag, text=text)
        parent = node if nest else root
    found = [matches(root, one["xpath"]) for one in selectors(tostring(root, "unicode"), "android")]
    assert found == [[node] for node in root.iter() if node is not root]


def test_android_offers_only_what_its_driver_can_find():
    page = """<hierarchy><a.Layout content-desc="twin"/>
        <a.Button class="a.Button" resource-id="shop:id/pay" content-desc="twin"/>
        <a.View clickable="true" resource-id="tag"/><a.View focusable="true" text='5" nail'/></hierarchy>"""
    pay, tagged, quoted = selectors(page, "android")
    assert (pay["id"], pay["class name"], "accessibility id" in pay) == ("shop:id/pay", "a.Button", False)
    assert tagged == {
        "-android uiautomator": 'new UiSelector().resourceId("tag")',
        "xpath": '//a.View[@resource-id="tag"]',
    }
    assert quoted == {"xpath": """//a.View[@text='5" nail']"""}


def test_ios_escapes_for_each_language():
    odd, rewritten = selectors(f"""<App><{BUTTON} label='a"`\\'/><{BUTTON} name="x/UIAlert"/></App>""", "ios")
    assert odd["-ios predicate string"] == rf'type == "{BUTTON}" AND label == "a\"`\\"'
    assert odd["-ios class chain"] == rf'**/{BUTTON}[`label == "a\"``\\"`]'
    assert rewritten["xpath"] == f"(//{BUTTON})[2]"


@pytest.mark.parametrize(
    "page",
    [
        '<!DOCTYPE a [<!ENTITY b "bb"><!ENTITY c "&b;&b;">]><a.Button text="&c;"/>',
        '<!DOCTYPE a [<!ENTITY b SYSTEM "absent.txt">]><a>&b;</a>',
        '<a.Button text="&b;"/>',
        "<html><br></html>",
        "",
    ],
)
def test_entities_and_broken_pages_are_refused(page):
    with pytest.raises(Refusal, match="not plain XML"):
        selectors(page, "android")


async def test_a_deep_page_of_twins_gives_short_selectors_off_the_event_loop(monkeypatch):
    threads, real = [], locators.locators_result
    monkeypatch.setattr(
        locators, "locators_result", lambda *given: threads.append(threading.get_ident()) or real(*given)
    )
    async with recorded_phone("android") as phone:
        phone.farm.respond("/source", 200, {"value": '<a.Button text="same">' * 20_000 + "</a.Button>" * 20_000})
        elements = listed(await phone.worker.call("generate_locators", {}, phone.remote, 30))
    assert elements[-1]["locators"] == {"xpath": "(//a.Button)[20000]"}
    assert threads and threading.get_ident() not in threads

import { $, age, api, button, el, visible } from "./dom.js";

const shown = new Map();

function question(card, item, index) {
  const type = item?.multiple ? "checkbox" : "radio";
  const options = (Array.isArray(item?.options) ? item.options : []).filter((option) => typeof option?.label === "string");
  const boxes = options.map((option) => el("input", { type, name: `${card.id}-${index}`, value: option.label }));
  const custom = item?.custom === false ? null : el("input");
  const node = el(
    "fieldset",
    {},
    el("legend", {}, visible(item?.question ?? item?.title ?? item)),
    options.map((option, at) =>
      el("label", {}, boxes[at], ` ${visible(option.label)} `, el("span", { className: "quiet" }, visible(option.description ?? ""))),
    ),
    custom && el("label", {}, options.length ? "Or in your own words" : "Your answer", custom),
  );
  // A single choice is either an option or one's own words, and a radio button cannot be unticked by hand.
  if (custom && type === "radio") {
    custom.oninput = () => boxes.forEach((box) => (box.checked = false));
    for (const box of boxes) box.onchange = () => (custom.value = "");
  }
  const answer = () => {
    const chosen = boxes.filter((box) => box.checked).map((box) => ({ label: box.value }));
    const own = custom?.value.trim() ? { custom: custom.value } : null;
    if (!chosen.length && !own) throw new Error("Answer every question first.");
    return own ? [...chosen, own] : chosen;
  };
  return { node, answer };
}

// A closed card keeps its place, or the next one's Approve button would slide under a finger.
function close(node, outcome) {
  node.classList.add("done");
  node.querySelector(".actions").replaceChildren(el("button", { disabled: true }, outcome));
}

function render(card) {
  const node = el("article", { className: "panel card" });
  const decide = (verb, outcome, more = () => ({})) => async () => {
    const answer = await api(`approvals/${verb}`, { id: card.id, ...more() });
    close(node, answer.alreadyResolved ? "Already decided" : outcome);
  };
  const reject = button("Reject", decide("reject", "Rejected"), { className: "danger" });
  const asked = el("p", { className: "quiet" });
  if (card.kind === "permission") {
    const approve = button("Approve once", decide("approve", "Approved"), { className: "primary" });
    const action = el("p", {}, "Action: ", el("code", {}, visible(card.action ?? "not named")));
    const parameters = el("pre", {}, visible(card.params ?? {}));
    node.append(el("h2", {}, visible(card.title ?? "Permission")), asked, action, parameters, el("div", { className: "actions" }, approve, reject));
  } else {
    const items = (Array.isArray(card.questions) ? card.questions : []).map((item, index) => question(card, item, index));
    const answers = () => ({ answers: items.map((item) => item.answer()) });
    const send = button("Send answer", decide("answer", "Answered", answers), { className: "primary" });
    node.append(el("h2", {}, "Question"), asked, ...items.map((item) => item.node), el("div", { className: "actions" }, send, reject));
  }
  return { node, asked };
}

export function clearApprovals() {
  shown.clear();
  $("cards").replaceChildren();
}

export async function refreshApprovals(linked) {
  const { cards } = await api("approvals/list");
  const open = new Set(cards.map((card) => card.id));
  for (const card of cards) {
    if (!shown.has(card.id)) {
      shown.set(card.id, render(card));
      $("cards").append(shown.get(card.id).node);
    }
    shown.get(card.id).asked.textContent = `Asked by ${visible(card.askedBy ?? "someone outside the gateway")}, ${age(card.openedAt)} ago`;
  }
  for (const [id, { node }] of shown) {
    if (id === linked && !node.classList.contains("linked")) node.scrollIntoView({ block: "nearest" });
    node.classList.toggle("linked", id === linked);
    if (!open.has(id) && !node.classList.contains("done")) close(node, "Closed");
  }
  // Or someone who followed a link would take another card for the one they were sent.
  $("card-gone").hidden = !linked || shown.has(linked);
  $("no-cards").hidden = shown.size > 0;
  Object.assign($("waiting"), { textContent: open.size, hidden: !open.size });
}

// Building the page and calling the gateway. Text only ever becomes text nodes, never markup.

export const $ = (id) => document.getElementById(id);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

// A model wrote it, so characters that hide or reorder text are spelt out.
export function visible(value) {
  const text = typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? "");
  return text.replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
}

export function age(since) {
  const seconds = Math.max(0, (Date.now() - Date.parse(since)) / 1000);
  if (seconds < 60) return "< 1 min";
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min` : `${Math.floor(seconds / 3600)} h`;
}

export async function post(path, body = {}) {
  const response = await fetch(path, { method: "POST", headers: { "X-Devicegate-Console": "1" }, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({}));
  if (response.ok) return answer;
  throw Object.assign(new Error(answer.error?.message ?? `The gateway answered ${response.status}.`), { status: response.status });
}

export const api = (operation, body) => post(`../api/v1/${operation}`, body);

export function notice(text) {
  Object.assign($("notice"), { textContent: text, hidden: !text });
}

// Runs what a person asked for, once, shows why if it fails, and then has the page refreshed.
export async function act(control, work) {
  control.disabled = true;
  try {
    notice("");
    await work();
  } catch (error) {
    notice(error.message);
  }
  control.disabled = false;
  dispatchEvent(new Event("changed"));
}

export function button(label, work, { className = "", ask = "" } = {}) {
  const node = el("button", { type: "button", className }, label);
  node.onclick = () => (!ask || confirm(ask)) && act(node, work);
  return node;
}

// `columns` maps each heading to what it shows of a row.
export function table(rows, columns) {
  const cell = (label, content) => {
    const node = el("td", {}, content);
    node.dataset.label = label;
    return node;
  };
  const head = el("thead", {}, el("tr", {}, Object.keys(columns).map((label) => el("th", {}, label))));
  const lines = rows.map((row) => el("tr", {}, Object.entries(columns).map(([label, show]) => cell(label, show(row)))));
  return el("table", {}, head, el("tbody", {}, lines));
}

// Leaves the page alone when nothing has changed, so that a poll does not take away focus or a click.
export function update(parent, children) {
  const fresh = el("div", {}, children);
  if (fresh.textContent !== parent.textContent) parent.replaceChildren(...fresh.childNodes);
}

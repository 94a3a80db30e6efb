import { $, act, age, api, button, el, table, update, visible } from "./dom.js";

const MAX_ROWS = 500;
let header = "Authorization";

function showSecret(made) {
  const server = { type: "http", url: new URL("../mcp", location.href).href, headers: { [header]: `Bearer ${made.key}` } };
  const snippet = JSON.stringify({ mcpServers: { devicegate: server } }, null, 2);
  const overlap = made.oldSecretEndsAt && `The old secret works until ${new Date(made.oldSecretEndsAt).toLocaleString()}.`;
  const copy = navigator.clipboard && button("Copy snippet", () => navigator.clipboard.writeText(snippet));
  $("secret").replaceChildren(
    el(
      "div",
      { className: "panel linked" },
      el("h2", {}, `The key for ${visible(made.subject)} is shown only now`),
      el("pre", { id: "made-key" }, made.key),
      el("p", { className: "quiet" }, "Paste this into an MCP client's settings. ", overlap),
      el("pre", {}, snippet),
      el("div", { className: "actions" }, copy, button("Done", () => $("secret").replaceChildren())),
    ),
  );
  $("secret").scrollIntoView({ block: "nearest" });
}

$("new-key").onsubmit = (event) => {
  event.preventDefault();
  const { scopes, roles, days, ...given } = Object.fromEntries(new FormData(event.target));
  const key = { ...given, scopes: [scopes], roles: [roles], expiresInSeconds: days ? days * 86400 : null };
  act(event.submitter, async () => {
    showSecret(await api("keys/create", key));
    event.target.reset();
  });
};

export function clearKeys() {
  $("secret").replaceChildren();
  $("keys").replaceChildren();
}

export async function refreshKeys(me) {
  header = me.header;
  $("tenant-field").hidden = !me.operator;
  const { keys } = await api("keys/list");
  const rotate = ({ id }) =>
    button("Rotate", async () => showSecret(await api("keys/rotate", { id })), { ask: `Give ${id} a new secret? The old one works for an hour.` });
  const revoke = ({ id }) => button("Revoke", () => api("keys/revoke", { id }), { className: "danger", ask: `Revoke ${id} for good?` });
  update($("keys"), [
    table(keys.slice(-MAX_ROWS), {
      Id: (key) => key.id,
      Subject: (key) => visible(me.operator ? `${key.tenant} / ${key.subject}` : key.subject),
      Rights: (key) => visible([...key.scopes, ...key.roles].join(", ")),
      Expires: (key) => key.expiresAt?.slice(0, 10) ?? "never",
      "Last used": (key) => (key.lastUsedAt ? `${age(key.lastUsedAt)} ago` : "never"),
      "": (key) => el("div", { className: "actions quiet" }, key.source === "store" ? [rotate(key), revoke(key)] : "in the settings"),
    }),
    keys.length > MAX_ROWS && el("p", { className: "quiet" }, `${MAX_ROWS} of ${keys.length} are shown. \`devicegate keys list\` has all.`),
  ]);
}

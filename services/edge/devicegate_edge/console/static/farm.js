import { $, age, api, button, el, table, update, visible } from "./dom.js";

const SCREEN_MS = 10000;
const MAX_SCREENS = 6;
const screens = new Map();

function refreshScreens(sessions) {
  const own = sessions.filter((session) => session.own && session.state === "running").slice(0, MAX_SCREENS);
  for (const [id, screen] of screens) {
    if (own.some((session) => session.id === id)) continue;
    screen.node.remove();
    screens.delete(id);
  }
  for (const session of own) {
    if (!screens.has(session.id)) {
      const image = el("img", { alt: `The screen of ${session.device}` });
      screens.set(session.id, { node: el("figure", { hidden: true }, image, el("figcaption", {}, session.device)), image, due: 0 });
      $("screens").append(screens.get(session.id).node);
    }
    const screen = screens.get(session.id);
    if (screen.due > Date.now()) continue;
    screen.due = Infinity;
    api("sessions/screenshot", { id: session.id })
      .then(({ mimeType, data }) => {
        screen.image.src = `data:${mimeType};base64,${data}`;
        screen.node.hidden = false;
      })
      // The last picture stays, and the tables say what became of the session.
      .catch(() => {})
      .finally(() => (screen.due = Date.now() + SCREEN_MS));
  }
}

export function clearFarm() {
  refreshScreens([]);
  $("tables").replaceChildren();
  $("figures").replaceChildren();
}

export function showFarm({ me, devices, states, sessions, quotas }) {
  const holder = (session) => visible(me.operator ? `${session.tenant} / ${session.subject}` : session.subject);
  const end = (session) =>
    button("End session", () => api(me.manager ? "sessions/end" : "sessions/delete", { id: session.id }), {
      className: "danger",
      ask: `End the session of ${holder(session)}?`,
    });
  const drain = (device) =>
    device.drained || device.state === "set_aside"
      ? button("Enable", () => api("devices/enable", { name: device.name }))
      : button("Drain", () => api("devices/drain", { name: device.name }));
  const figure = (value, label) => el("div", { className: "panel" }, el("b", {}, value), label);
  const total = Object.values(states).reduce((sum, count) => sum + count, 0);
  const queue = sessions.filter((session) => session.state === "queued");

  update($("figures"), [
    figure(`${states.free ?? 0} of ${total}`, "devices free"),
    figure(String(queue.length), "in the queue"),
    ...quotas.map(({ name, used, limit }) => figure(limit ? `${used} of ${limit}` : String(used), name)),
  ]);
  refreshScreens(sessions);
  const columns = {
    Device: (device) => device.name,
    Platform: (device) => `${device.platform || "any"} ${device.version}`,
    State: ({ state, drained }) => el("span", { className: state }, drained && state === "busy" ? "draining" : state.replace("_", " ")),
    "Held by": ({ session }) => session && holder(session),
    For: ({ session }) => session && age(session.since),
    Session: ({ session }) => session?.id.slice(0, 8),
    "": (device) => el("div", { className: "actions" }, device.session && end(device.session), device.manageable && drain(device)),
  };
  const waiting = { Caller: holder, Wants: (s) => visible(s.wanted), For: (s) => age(s.since), Session: (s) => s.id.slice(0, 8), "": end };
  update($("tables"), [
    ...[...new Set(devices.map((device) => device.pool))].flatMap((pool) => [
      el("h2", {}, `Pool ${pool}`),
      table(devices.filter((device) => device.pool === pool), columns),
    ]),
    devices.length < total && el("p", { className: "quiet" }, `${devices.length} of ${total} are shown. \`devicegate devices list\` has all.`),
    ...(queue.length ? [el("h2", {}, "Queue"), table(queue, waiting)] : []),
  ]);
}

// Signing in, choosing the page, and keeping it current.

import { clearApprovals, refreshApprovals } from "./approvals.js";
import { $, act, api, el, notice, post, visible } from "./dom.js";
import { clearFarm, showFarm } from "./farm.js";
import { clearKeys, refreshKeys } from "./keys.js";

const POLL_MS = 2000;
let [current, latest, failure, timer] = ["signin", 0, "", 0];
let issuers = [];

function show(page, me) {
  if (page !== current) for (const clear of [clearApprovals, clearFarm, clearKeys]) clear();
  current = page;
  for (const section of document.querySelectorAll("main > section")) section.hidden = section.id !== `page-${page}`;
  for (const link of document.querySelectorAll("nav a")) {
    link.hidden = !me?.pages.includes(link.hash.slice(1));
    link.ariaCurrent = link.hash === `#${page}` ? "page" : null;
  }
  document.querySelector("nav").hidden = $("signout").hidden = !me;
  $("me").textContent = me ? visible(`${me.subject} · ${me.tenant}`) : "";
}

function showSignIn() {
  show("signin");
  // The way through the issuer loses the address's fragment, which may name a card.
  const onclick = () => sessionStorage.setItem("place", location.hash);
  const link = (issuer, at) => el("a", { className: "button", href: `login?issuer=${at}`, onclick }, `Sign in at ${issuer}`);
  $("issuers").replaceChildren(...issuers.map(link));
}

async function refresh(polling) {
  const turn = ++latest;
  clearTimeout(timer);
  try {
    if (current === "signin") {
      const offer = await post("issuers");
      issuers = offer.issuers;
      if (turn !== latest) return;
      if (!offer.hasCookie) return showSignIn();
    }
    const overview = await api("farm/overview");
    if (turn !== latest) return;
    const { me } = overview;
    const [asked, card = ""] = location.hash.slice(1).split("/");
    const page = me.pages.includes(asked) ? asked : me.pages[0];
    show(page, me);
    if (asked === "approvals" && page !== asked) throw new Error("Deciding cards needs the scope assistant:approve.");
    if (page === "farm") showFarm(overview);
    if (page === "keys" && polling !== true) await refreshKeys(me);
    if (me.pages.includes("approvals")) await refreshApprovals(decodeURIComponent(card));
    if (failure === $("notice").textContent) notice("");
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401) return showSignIn();
    notice((failure = error.message));
  }
  if (turn === latest && !document.hidden) timer = setTimeout(refresh, POLL_MS, true);
}

$("signin").onsubmit = (event) => {
  event.preventDefault();
  const key = event.target.elements.key.value;
  event.target.reset();
  act(event.target.querySelector("button"), () => post("signin", { key }));
};
$("signout").onclick = (event) =>
  act(event.target, async () => {
    // A poll that is under way must not bring the page back.
    latest++;
    clearTimeout(timer);
    await post("signout");
    showSignIn();
  });

if (sessionStorage.getItem("place")) location.hash = sessionStorage.getItem("place");
sessionStorage.removeItem("place");
for (const name of ["hashchange", "changed"]) addEventListener(name, refresh);
document.addEventListener("visibilitychange", refresh);
refresh();

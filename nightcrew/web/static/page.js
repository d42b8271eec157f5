// Every page works without this. It keeps one up to date, and sends forms without leaving it.
// `redraw` and `fingerLifted` are from taps.js, and `keepPlace` is from place.js.

const POLL = 1500;
const TIMEOUT = 60_000;
const TIMES = {
  day: { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" },
  minute: { hour: "2-digit", minute: "2-digit" },
  second: { hour: "2-digit", minute: "2-digit", second: "2-digit" },
};
const OWN_ATTRIBUTES = ["open", "aria-disabled"];
const said = document.getElementById("said");
const lost = document.getElementById("lost");
const { live } = document.body.dataset;
let etag = document.body.dataset.etag;
let asked = 0;
let fading;

function localise(root) {
  for (const time of root.querySelectorAll("time")) {
    const style = { ...TIMES[time.dataset.style], hourCycle: "h23" };
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
  }
}

// A top-up's button says what its fields hold.
function showAmount(form) {
  const shown = form?.querySelector("[data-amount]");
  if (!shown) return;
  const filled = [...form.querySelectorAll(".fields input")].filter((field) => field.value);
  shown.textContent = filled.map(describeAmount).join(" and ");
}

function describeAmount({ name, value, valueAsNumber: number }) {
  if (name === "time") return `${value.trim()}${/\d\s*$/.test(value) ? "s" : ""} of work`;
  const digits = { minimumFractionDigits: name === "usd" ? 2 : 0, maximumFractionDigits: 15 };
  const figure = number.toLocaleString("en-US", digits);
  const unit = name.replace("_", " ");
  return name === "usd" ? `$${figure}` : `${figure} ${number === 1 ? unit.slice(0, -1) : unit}`;
}

function holdsTyping(node) {
  const fields = node.querySelectorAll?.("textarea, input:not([type=hidden])") ?? [];
  return [...fields].some((field) => field.value !== field.defaultValue);
}

// A form that is in use stays exactly as it is, its key included: sent twice, it counts once.
function morph(old, next) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== next.data) old.data = next.data;
    return;
  }
  if (old.isEqualNode(next)) return;
  if (old.matches("form") && (holdsTyping(old) || old.ariaBusy)) return;
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morphChildren(old, next);
}

// Nodes that stay are never moved, since a move would take the focus from them.
function morphChildren(old, next) {
  const key = (node) => `${node.nodeName}#${node.id ?? ""}`;
  const before = [...old.childNodes];
  const ids = new Set([...next.children].map((node) => node.id).filter(Boolean));
  const drop = (node) => holdsTyping(node) || node.remove();
  let at = 0;
  for (const node of [...next.childNodes]) {
    let found = at;
    while (found < before.length && key(before[found]) !== key(node)) {
      found = !node.id && ids.has(before[found].id) ? before.length : found + 1;
    }
    if (found === before.length) {
      old.insertBefore(node, before[at] ?? null);
      continue;
    }
    before.slice(at, found).forEach(drop);
    morph(before[found], node);
    at = found + 1;
  }
  before.slice(at).forEach(drop);
}

// Unlike `fetch`, this parses a page without passing it through a string, which the CSP forbids.
function load() {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", live ? `${location.pathname}?${live}` : location.href);
    request.responseType = "document";
    request.timeout = TIMEOUT;
    request.setRequestHeader("Accept", "text/html");
    request.setRequestHeader("If-None-Match", etag);
    request.onloadend = () => resolve(request);
    request.send();
  });
}

async function refresh() {
  const mine = ++asked;
  const request = await load();
  await fingerLifted();
  if (mine === asked) redraw(() => show(request));
}

function show(request) {
  const { status } = request;
  lost.hidden = status === 200 || status === 304;
  lost.textContent = {
    0: "No connection, so this page may be out of date. Is nightcrew web running?",
    401: "You are signed out, so this page may be out of date. Reload to sign in.",
  }[status] ?? "This page could not be updated. Reload to see why.";
  const response = status === 200 ? request.response : null; // Reading it parses it, even if empty.
  if (!response?.getElementById("page")) return;
  etag = response.body.dataset.etag;
  document.title = response.title;
  localise(response);
  keepPlace(() => morph(document.getElementById("page"), response.getElementById("page")));
}

// A page that is slow to make is asked for less often.
async function follow() {
  const began = performance.now();
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(follow, Math.max(POLL, 4 * (performance.now() - began)));
  }
}

function tell(message, ok) {
  redraw(() => Object.assign(said, { textContent: message, hidden: false }));
  said.classList.toggle("bad", !ok);
  clearTimeout(fading);
  if (ok) fading = setTimeout(dismiss, 5000);
}

function dismiss() {
  redraw(() => (said.hidden = true));
}

function clear(form) {
  form.reset();
  showAmount(form);
}

async function send(form, submitter) {
  const body = new URLSearchParams(new FormData(form, submitter));
  form.ariaBusy = "true";
  try {
    const headers = { Accept: "application/json" };
    const signal = AbortSignal.timeout(TIMEOUT);
    const response = await fetch(form.action, { method: "POST", body, headers, signal });
    const answer = await response.json();
    const answered = form.closest(".answers")?.querySelectorAll("form") ?? [form];
    if (response.ok) redraw(() => answered.forEach(clear));
    tell(answer.message ?? answer.error, response.ok);
  } catch {
    const stop = form.action.endsWith("/stop") ? " In a terminal: nightcrew stop --all" : "";
    tell(`The server did not answer, so this may not have been recorded.${stop}`, false);
  }
  form.ariaBusy = null;
  if (etag) await refresh();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || "leaves" in form.dataset) return;
  event.preventDefault();
  if (!form.ariaBusy) send(form, event.submitter);
});
document.addEventListener("input", (event) => showAmount(event.target.form));
document.addEventListener("visibilitychange", () => etag && !document.hidden && refresh());
document.addEventListener("missedtap", () => tell("The page changed just as you tapped. Tap again if you meant it.", true));
said.addEventListener("click", dismiss);
localise(document);
if (etag) setTimeout(follow, POLL);

// A tap acts once, on what was under it. This runs before the page is drawn, so no tap is early.

const SETTLE = 500; // Milliseconds: the usual limit of a double click, and more than a reaction time.
const LONG_PRESS = 2000;
const FINGER = 40; // Pixels between the two halves of a double tap.
const NUDGE = 3;
const CONTROLS = "a[href], button, summary";
const arrived = new WeakMap();
let pressedAt = 0;
let pressed = false;

// Where a control is, what it does, and whether a toast hides it.
function survey() {
  const toasts = [...document.querySelectorAll(".toast")].map((toast) => toast.getBoundingClientRect());
  const describe = (control) => {
    const box = control.getBoundingClientRect();
    const fields = control.form?.querySelectorAll("[type=hidden]:not([name=key])") ?? [];
    const target = control.form?.action ?? control.getAttribute("href");
    const does = [target, ...[...fields].map((field) => field.value)].join("\n");
    return [control, { box, does, covered: toasts.some((toast) => overlap(toast, box)) }];
  };
  return new Map([...document.querySelectorAll(CONTROLS)].map(describe));
}

function overlap(a, b) {
  return a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
}

function stayed(before, after) {
  if (before?.does !== after.does || (before.covered && !after.covered)) return false;
  return Math.hypot(after.box.x - before.box.x, after.box.y - before.box.y) <= NUDGE;
}

// Every change that the script makes to the page goes through here. A control that it brings or
// moves takes no tap for a moment, since that tap was meant for what was there before.
function redraw(change) {
  const before = survey();
  change();
  const now = performance.now();
  const fresh = [...survey()].filter(([control, after]) => !stayed(before.get(control), after));
  for (const [control] of fresh) {
    arrived.set(control, now);
    control.ariaDisabled = "true";
  }
  setTimeout(() => {
    for (const [control] of fresh) if (arrived.get(control) === now) control.ariaDisabled = null;
  }, SETTLE);
}

// A press is waited for only so long, since a menu that it opens can swallow its end.
async function fingerLifted() {
  while (pressed && performance.now() - pressedAt < LONG_PRESS) {
    await new Promise((resolve) => setTimeout(resolve, 100));
  }
}

// The last tap outlives its page, since it may have opened this one.
function isRepeat({ screenX: x, screenY: y, timeStamp }) {
  const at = performance.timeOrigin + timeStamp;
  const last = JSON.parse(sessionStorage.getItem("tap"));
  sessionStorage.setItem("tap", JSON.stringify({ x, y, at }));
  return last && Math.abs(at - last.at) < SETTLE && Math.hypot(x - last.x, y - last.y) < FINGER;
}

const listen = (type, listener) => document.addEventListener(type, listener, { capture: true });
listen("pointerdown", (event) => ([pressed, pressedAt] = [true, event.timeStamp]));
listen("pointerup", () => (pressed = false));
listen("pointercancel", () => (pressed = false));
listen("input", () => sessionStorage.removeItem("tap"));
listen("click", (event) => {
  const control = event.target.closest(`${CONTROLS}, .toast`);
  if (!control) return;
  const repeat = isRepeat(event);
  const pointed = event.detail > 0; // A key acts on what has the focus, wherever that has gone.
  const missed = pointed && pressedAt < arrived.get(control) + SETTLE;
  if (!repeat && !missed) return;
  event.preventDefault();
  event.stopPropagation();
  if (!repeat) document.dispatchEvent(new Event("missedtap"));
});

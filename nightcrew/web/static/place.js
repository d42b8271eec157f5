// An update never moves what is being read. Browsers do some of this, but not all of them, and none
// follows a line of a diff, whose element is given the text of another line.

// The smallest things that can be found again, by a name that no other has.
function landmarks() {
  const found = new Map();
  for (const node of document.querySelectorAll("main [id], main .lines > div")) {
    if (node.closest(".answers") || (!node.matches(".turn") && node.querySelector("[id], .lines"))) continue;
    const name = node.id || `${node.closest(".file").id} ${node.textContent}`;
    found.set(name, found.has(name) ? null : node);
  }
  return [...found].filter(([, node]) => node);
}

// An open turn is what is being read. Failing that, whatever is near the upper third of the screen.
function keepPlace(change) {
  const rank = ({ open, top }) => (open ? 0 : innerHeight) + Math.abs(top - innerHeight / 3);
  const inView = landmarks()
    .map(([name, node]) => ({ name, open: node.matches(".turn[open]"), ...node.getBoundingClientRect().toJSON() }))
    .filter(({ open, top, bottom, height }) => height && bottom > 0 && top < innerHeight && (open || scrollY))
    .sort((a, b) => rank(a) - rank(b));
  change();
  if (!inView.length) return;
  const now = new Map(landmarks());
  const kept = inView.find(({ name }) => now.get(name)?.getBoundingClientRect().height);
  if (kept) scrollBy(0, now.get(kept.name).getBoundingClientRect().top - kept.top);
}

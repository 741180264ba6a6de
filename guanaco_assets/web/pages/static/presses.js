// Makes a double click, a double tap and a held Enter each one press, whatever the first press moves into its place.
// It runs before the page is drawn, since the first press may have been on the page before.

const SETTLE_MILLISECONDS = 1000; // Longer than a slow double click.
const SHIELD_PIXELS = 64;
const CHANGERS = "form[method=post] button";

// It lies over the place of the last press, and takes the second one.
const shield = Object.assign(document.createElement("div"), { id: "shield" });
let press = null, lowering, entered = false, enterBlockedUntil = 0;

// Called at a press, and again when its result is drawn, which an impatient second press may meet.
function settle() {
  if (entered) enterBlockedUntil = performance.now() + SETTLE_MILLISECONDS;
  if (!press) return;
  const pixels = (at) => `${at - SHIELD_PIXELS / 2}px`, size = `${SHIELD_PIXELS}px`;
  Object.assign(shield.style, { left: pixels(press.x), top: pixels(press.y), width: size, height: size });
  document.documentElement.append(shield);
  clearTimeout(lowering);
  lowering = setTimeout(() => shield.remove(), SETTLE_MILLISECONDS);
}

// After a link or a fold, only a button that changes something needs the shield. Paging stays quick.
function lowerUnlessNeeded() {
  const area = shield.getBoundingClientRect();
  const covered = (button) => {
    const box = button.getBoundingClientRect();
    return box.left < area.right && box.right > area.left && box.top < area.bottom && box.bottom > area.top;
  };
  if (!press?.changes && ![...document.querySelectorAll(CHANGERS)].some(covered)) shield.remove();
}

// For buttons that the server has changed by itself, perhaps as someone was about to press the old ones.
function holdButtons(part) {
  const buttons = [...part.querySelectorAll(CHANGERS)];
  buttons.forEach((button) => (button.disabled = true));
  setTimeout(() => buttons.forEach((button) => (button.disabled = false)), SETTLE_MILLISECONDS);
}

addEventListener("click", (event) => {
  const control = event.target.closest("a, button, summary");
  if (!control || !event.detail) return; // Without a count it came from the keyboard.
  const changes = control.matches(CHANGERS);
  if (changes && event.detail > 1) return event.preventDefault(); // The system's double click may be slower still.
  press = { x: event.clientX, y: event.clientY, changes };
  entered = false;
  settle();
  requestAnimationFrame(lowerUnlessNeeded);
}, true);

addEventListener("keydown", (event) => {
  press = null;
  entered = event.key === "Enter" && !event.target.matches("textarea");
  if (!entered) enterBlockedUntil = 0;
  else if (event.repeat || performance.now() < enterBlockedUntil) event.preventDefault();
}, true);

// Typing, or moving the mouse away, shows that the next press is meant.
addEventListener("input", () => (enterBlockedUntil = 0), true);
addEventListener("pointermove", ({ pointerType, clientX, clientY }) => {
  if (pointerType !== "mouse" || !press || Math.hypot(clientX - press.x, clientY - press.y) < SHIELD_PIXELS) return;
  press = null;
  shield.remove();
});
shield.addEventListener("mousedown", (event) => event.preventDefault()); // The focus stays where it is.

addEventListener("pagehide", () => {
  try {
    sessionStorage.setItem("press", JSON.stringify(press && { ...press, leftAt: Date.now() }));
  } catch {} // A browser may refuse storage.
});
try {
  const before = JSON.parse(sessionStorage.getItem("press"));
  sessionStorage.removeItem("press");
  if (Date.now() - before?.leftAt < 5 * SETTLE_MILLISECONDS) press = before;
} catch {}
settle();
addEventListener("DOMContentLoaded", () => {
  settle();
  lowerUnlessNeeded();
  if (press) press.changes = false; // Its result has been drawn, so the next page owes it nothing.
});

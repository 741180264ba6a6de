// The pages work without this. It saves reloading them: it swaps in parts that the server has rendered.

const POLL_MILLISECONDS = 2000, DRAFTS_KEPT = 20;
const one = (selector, root = document) => root.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const parse = (html) => new DOMParser().parseFromString(html, "text/html");
const post = (url, form, button) => fetch(url, {
  method: "POST",
  headers: { Accept: "text/html" },
  body: new URLSearchParams(new FormData(form, button)),
});
const sessionOf = (page) => one("#account [name=form_token]", page)?.value ?? "";
const authorOf = (page) => one("#account", page).dataset.author;

const fieldsOf = (part) => all(":is(input, select, textarea)[id]", part);
const slot = (field) => (field.type === "checkbox" ? "checked" : "value");
const valuesOf = (fields) => Object.fromEntries(fields.map((field) => [field.id, field[slot(field)]]));
const fill = (part, values) => fieldsOf(part).forEach((field) => field.id in values && (field[slot(field)] = values[field.id]));
const joined = (...texts) => texts.filter(Boolean).join(" ");

// Drafts are kept in this tab's storage, one for each entry of its history, and only while one person is at it.
function stored(change) {
  try {
    const kept = JSON.parse(sessionStorage.getItem("drafts")), author = authorOf(document);
    const drafts = (kept?.author === author ? kept.drafts : []).filter(({ entry }) => !change || entry !== change.entry);
    sessionStorage.setItem("drafts", JSON.stringify({ author, drafts: [...drafts, ...(change ? [change] : [])].slice(-DRAFTS_KEPT) }));
    return drafts;
  } catch {
    return []; // A browser may refuse storage.
  }
}
const draftHere = () => stored().find(({ entry }) => entry === history.state?.entry);

// A part with data-keep outlives Reload and Back: its fields, or with "whole" its content too.
function remember(swappedIn) {
  const part = one("[data-keep]");
  if (!part) return;
  if (!history.state?.entry) history.replaceState({ entry: Math.random() }, "");
  const html = part === swappedIn && part.dataset.keep === "whole" ? part.outerHTML : draftHere()?.html;
  const values = valuesOf(fieldsOf(part).filter((field) => field.type !== "password"));
  if ("message" in values) values.message = joined(one(".sending", part)?.textContent, values.message);
  stored({ entry: history.state.entry, html, values });
}

function recall() {
  const draft = draftHere(), blank = one("[data-keep]");
  if (!draft || !blank) return;
  const kept = draft.html && one("[data-keep]", parse(draft.html));
  if (kept && kept.dataset.live === blank.dataset.live) blank.replaceWith(kept);
  const part = one("[data-keep]"), form = part.closest("form") ?? one("form", part);
  if (!form) return;
  one("[name=form_token]", form).value = sessionOf(document);
  fill(part, draft.values);
  edited(form);
}

// A form with data-swap="ID" replaces that element with the one in its answer.
let swaps = 0;
document.addEventListener("submit", async (event) => {
  const form = event.target, button = event.submitter, id = form.dataset.swap;
  if (!id) return;
  event.preventDefault();
  remember();
  const answer = post(form.getAttribute("action"), form, button), waited = wait(form, button), sent = valuesOf(fieldsOf(form));
  try {
    const response = await answer;
    if (response.redirected) return location.assign(response.url);
    const page = parse(await response.text()), fresh = page.getElementById(id);
    if (one("#account", page) && leftBehind(page) && !("key" in sent)) return startOver();
    if (!fresh) throw new Error(one("[role=alert]", page)?.textContent ?? "The server could not do that. Try again.");
    const changed = fieldsOf(form).filter((field) => field[slot(field)] !== sent[field.id]), typed = valuesOf(changed);
    if (typed.message) typed.message = joined(one("#message", fresh)?.value, typed.message);
    fill(fresh, { ...valuesOf(all("[type=password]", form)), ...typed }); // The server never sends a secret back.
    swaps++;
    noteServed(fresh);
    document.getElementById(id).replaceWith(fresh);
    settle();
    if (fresh.matches("[data-keep]")) one("#account").replaceWith(one("#account", page));
    if (changed.length && fresh.matches("form")) edited(fresh);
    remember(fresh);
    (one("[aria-invalid]", fresh) ?? one("[autofocus]", fresh) ?? one("[data-focus]", fresh))?.focus();
  } catch (error) {
    waited();
    const textContent = error instanceof TypeError ? "The server did not answer. Try again." : error.message;
    const alert = make("p", { className: "notice bad", role: "alert", tabIndex: -1, textContent });
    one("[role=alert]", form)?.remove();
    (one("[data-outcome]", form) ?? form).prepend(alert);
    alert.focus();
    settle();
  }
});

// Shows that a form was sent, and frees its message box for the next one. Returns what undoes that.
function wait(form, button) {
  const buttons = all("button", form), label = button?.textContent, box = one("#message:not([type=hidden])", form);
  const said = box?.value, bubble = make("li", { className: "user sending", textContent: said });
  buttons.forEach((each) => (each.disabled = true));
  if (button?.dataset.waiting) button.textContent = button.dataset.waiting;
  if (box) {
    one(".chat").append(bubble);
    box.value = "";
    box.focus();
  }
  return () => {
    buttons.forEach((each) => (each.disabled = false));
    if (button) button.textContent = label;
    if (box) box.value = joined(said, box.value);
    bubble.remove();
  };
}

// What was said of a form no longer holds once it is edited.
let previewsAsked = 0;
async function edited(form, field) {
  const verdict = one("#verdict", form);
  verdict?.remove();
  if (!form.dataset.preview || !(verdict || !field || field.closest("[data-previewed]"))) return;
  const turn = ++previewsAsked, response = await post(form.dataset.preview, form).catch(() => null);
  if (!response?.ok || response.redirected) return;
  const text = await response.text();
  if (turn === previewsAsked && !one("#verdict")) one("#preview").textContent = text;
}

document.addEventListener("change", () => remember());
document.addEventListener("input", ({ target }) => {
  remember();
  if (!target.form) return;
  edited(target.form, target);
  all("[data-echo]", target.form).forEach((echo) => (echo.textContent = target.form.elements[echo.dataset.echo].value));
});

// A part with data-live follows the server. If that has a value, the part holds input, and waits for the value to change.
const served = new WeakMap();
const noteServed = (root) => [root, ...all("[data-live]", root)].forEach((part) => served.set(part, part.outerHTML));
async function refresh() {
  const polled = one("[data-poll]")?.dataset.poll, draftsOnly = !polled && one("[data-keep]"), swapsBefore = swaps;
  if (document.hidden || !one("main") || !(polled || draftsOnly || sessionOf(document))) return;
  const response = await fetch(polled ?? "/signin", { headers: { Accept: "text/html" } }).catch(() => null);
  const page = parse(response?.status < 500 ? await response.text().catch(() => "") : "");
  if (!one("#account", page) || !one("main") || swaps !== swapsBefore) return; // A form's answer is newer than this.
  // What the page shows may have been for the eyes of a session that has ended.
  if (draftsOnly ? leftBehind(page) : sessionOf(page) !== sessionOf(document)) return startOver();
  for (const fresh of all("[data-live]", page)) {
    const shown = document.getElementById(fresh.id);
    const same = fresh.dataset.live ? fresh.dataset.live === shown?.dataset.live : fresh.outerHTML === served.get(shown);
    if (same || !shown || shown === fresh) continue;
    noteServed(fresh);
    holdButtons(fresh);
    shown.replaceWith(fresh);
  }
}

// Whether this page's author has signed out, or given way to another. One whose sign-in merely ran out keeps a draft.
const leftBehind = (page) => authorOf(page) !== authorOf(document) && !("lapsed" in one("#account", page).dataset);

async function follow() {
  await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS * (one("[data-busy]") ? 1 : 5)));
  await refresh();
  follow();
}

function startOver() {
  one("main").replaceChildren();
  location.reload();
}

// Back may revive a page as it was left, and for another person. So one that is private, or has a form, is left empty.
addEventListener("pagehide", ({ persisted }) => persisted && one("form[method=post]") && document.body.replaceChildren());
addEventListener("pageshow", ({ persisted }) => persisted && !one("main") && location.reload());
document.addEventListener("visibilitychange", refresh);
noteServed(one("main"));
recall();
follow();

// The pages work without this. It saves reloading them: it swaps in parts that the server has rendered.

const POLL_MILLISECONDS = 2000;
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

const fieldsOf = (part) => all(":is(input, select, textarea)[id]", part);
const slot = (field) => (field.type === "checkbox" ? "checked" : "value");
const valuesOf = (fields) => Object.fromEntries(fields.map((field) => [field.id, field[slot(field)]]));
const fill = (part, values) => fieldsOf(part).forEach((field) => field.id in values && (field[slot(field)] = values[field.id]));
const joined = (...texts) => texts.filter(Boolean).join(" ");

// A part with data-keep outlives Reload and Back, in this tab's history: its fields, or with "whole" its content too.
function remember(swappedIn) {
  const part = one("[data-keep]");
  if (!part) return;
  const html = part === swappedIn && part.dataset.keep === "whole" ? part.outerHTML : history.state?.html;
  history.replaceState({ html, values: valuesOf(fieldsOf(part).filter((field) => field.type !== "password")) }, "");
}

function recall() {
  if (!one("[data-keep]")) return;
  if (history.state?.html) one("[data-keep]").replaceWith(one("[data-keep]", parse(history.state.html)));
  const part = one("[data-keep]"), form = part.closest("form") ?? one("form", part);
  form.autocomplete = "off"; // The browser's own memory mixes up the fields of a form that was swapped.
  one("[name=form_token]", form).value = sessionOf(document);
  if (!history.state) return;
  fill(part, history.state.values);
  edited(form);
}

// A form with data-swap="ID" replaces that element with the one in its answer.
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
    if (!fresh) throw new Error(one("[role=alert]", page)?.textContent ?? "The server could not do that. Try again.");
    const changed = fieldsOf(form).filter((field) => field[slot(field)] !== sent[field.id]), typed = valuesOf(changed);
    if (typed.message) typed.message = joined(one("#message", fresh)?.value, typed.message);
    fill(fresh, { ...valuesOf(all("[type=password]", form)), ...typed }); // The server never sends a secret back.
    document.getElementById(id).replaceWith(fresh);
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

let pause;
document.addEventListener("change", () => remember());
document.addEventListener("input", ({ target }) => {
  clearTimeout(pause);
  pause = setTimeout(remember, 400); // Safari limits how often the history may be written.
  if (target.form) edited(target.form, target);
});

// A part with data-live follows the server. If that has a value, the part holds input, and waits for the value to change.
const served = new Map(all("[data-live]").map((part) => [part.id, part.outerHTML]));
async function refresh() {
  const guarded = sessionOf(document) && !one("[data-keep]");
  const source = one("[data-poll]")?.dataset.poll ?? (guarded && "/signin");
  if (!source || document.hidden) return;
  const response = await fetch(source, { headers: { Accept: "text/html" } }).catch(() => null);
  const page = parse(response?.status < 500 ? await response.text().catch(() => "") : "");
  if (!one("#account", page)) return;
  // What the page shows may have been for the eyes of a session that has ended.
  if (sessionOf(page) !== sessionOf(document)) return startOver();
  for (const fresh of all("[data-live]", page)) {
    const shown = document.getElementById(fresh.id);
    const same = fresh.dataset.live ? fresh.dataset.live === shown?.dataset.live : fresh.outerHTML === served.get(fresh.id);
    served.set(fresh.id, fresh.outerHTML);
    if (!same) shown?.replaceWith(fresh);
  }
}

async function follow() {
  await new Promise((wake) => setTimeout(wake, POLL_MILLISECONDS * (one("[data-busy]") ? 1 : 5)));
  await refresh();
  follow();
}

function startOver() {
  one("main").replaceChildren();
  location.reload();
}

// Back may revive a page as it was left: in mid-submit, or signed in.
addEventListener("pageshow", ({ persisted }) => persisted && (sessionOf(document) || one("button:disabled")) && startOver());
document.addEventListener("visibilitychange", refresh);
recall();
follow();

// Fetches the page that the address names, keeps it fresh, and sends what its buttons and forms ask for.
// Pages come escaped from the coordinator. Nothing here puts other text into markup, and opening an address changes nothing.

const REFRESH_MS = 1500;
const ROUTE = /^\/(jobs(\/[0-9a-f]{16}(\/trace)?)?|new|inbox|partners|data|models|services)$/;
const [root, signIn, toast, dialog] = ["root", "sign-in", "toast", "confirm"].map((id) => document.getElementById(id));
let timer, toastTimer, latest = 0, shown = null, offline = false;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function address() {
  const [path, query] = location.hash.slice(1).split("?");
  return { path: path || "/jobs", query: new URLSearchParams(query) };
}

async function call(path, { headers, ...options } = {}) {
  let response;
  try {
    response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${sessionStorage.token}`, ...headers } });
  } catch {
    throw new Refusal(0, "The coordinator does not answer.");
  }
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `The coordinator answered with status ${response.status}.`);
}

async function show() {
  clearTimeout(timer);
  const { path, query } = address(), turn = ++latest;
  if (query.has("token")) {
    sessionStorage.token = query.get("token");
    query.delete("token");
    history.replaceState(null, "", `#${path}${query.size ? `?${query}` : ""}`);
  }
  if (!sessionStorage.token) return askForToken("");
  try {
    if (!ROUTE.test(path)) throw new Refusal(404, "There is no such page.");
    const template = document.createElement("template");
    template.innerHTML = await (await call(`console/pages${path}?${query}`)).text();
    if (turn !== latest) return;
    present(template.content.firstElementChild, path);
    if (offline) tell("");
    offline = false;
    if (!("live" in root.firstElementChild.dataset)) return;
  } catch (error) {
    if (turn !== latest) return;
    if (error.status === 401) return askForToken("That token is not valid, or has been revoked.");
    offline = shown === path;
    if (offline) {
      tell(`${error.message} Trying again.`, true);
    } else {
      const page = document.getElementById("problem").content.firstElementChild.cloneNode(true);
      page.querySelector("p").textContent = error.message;
      if (shown !== "problem" || root.textContent !== page.textContent) present(page, "problem");
    }
  }
  timer = setTimeout(() => document.hidden || show(), REFRESH_MS);
}

function present(page, path) {
  for (const time of page.querySelectorAll("time[datetime]")) {
    const style = "exact" in time.dataset ? { timeStyle: "medium", hourCycle: "h23" } : { dateStyle: "medium", timeStyle: "short" };
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
  }
  document.title = `${page.dataset.title ?? "Error"} · Ninefold`;
  signIn.hidden = true;
  if (shown === path) return morph(root.firstElementChild, page);
  root.replaceChildren(page);
  if (shown) document.getElementById("main").focus({ preventScroll: true });
  scrollTo(0, 0);
  shown = path;
  arrangeForm();
}

// Changes only what differs, so that focus, selection and open sections stay. A button that differs is replaced whole.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || !old.attributes || old.nodeName === "BUTTON") {
    return old.replaceWith(fresh);
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const wanted = [...fresh.children], ids = new Set(wanted.map((child) => child.id));
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === Node.TEXT_NODE && node.data.trim());
  if (hasText(old) || hasText(fresh)) {
    if (old.innerHTML !== fresh.innerHTML) old.replaceChildren(...fresh.childNodes);
    return;
  }
  for (const child of [...old.children]) if (child.id && !ids.has(child.id)) child.remove();
  wanted.forEach((child, place) => {
    const there = old.children[place];
    if (there && there.id === child.id) morph(there, child);
    else old.insertBefore(child, there ?? null);
  });
  while (old.children.length > wanted.length) old.lastElementChild.remove();
}

function askForToken(complaint) {
  clearTimeout(timer);
  latest += 1;
  sessionStorage.removeItem("token");
  root.replaceChildren();
  shown = null;
  signIn.hidden = false;
  signIn.reset();
  complain(signIn, complaint);
  signIn.elements.token.focus();
}

function complain(form, message) {
  Object.assign(form.querySelector("[role=alert]"), { textContent: message, hidden: !message });
}

function tell(message, bad = false) {
  Object.assign(toast, { textContent: message, className: bad ? "bad" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), bad ? 8000 : 3000);
}

function confirmed(question, verb) {
  const [, yes] = dialog.querySelectorAll("button");
  dialog.querySelector("p").textContent = question;
  yes.textContent = verb;
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true }));
}

async function press(button) {
  const { post, body, done, then, confirm, download } = button.dataset;
  if (button.closest("dialog")) return dialog.close(button.value);
  if ("skip" in button.dataset) return document.getElementById("main")?.focus();
  if ("signOut" in button.dataset) return askForToken("");
  if (download) {
    const href = URL.createObjectURL(await (await call(download)).blob());
    Object.assign(document.createElement("a"), { href, download: download.split("/").pop() }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } else if (post && (!confirm || (await confirmed(confirm, button.textContent)))) {
    await call(post, { method: "POST", body, headers: { "Content-Type": "application/json" } });
    tell(done);
    if (then && then !== location.hash) location.hash = then;
    else await show();
    if (!button.isConnected) document.getElementById("main")?.focus({ preventScroll: true });
  }
}

function arrangeForm() {
  const form = document.getElementById("job-form");
  if (!form) return;
  const { partner, steps, protection } = form.elements, train = steps.value.includes("train");
  const epsilon = train && "epsilon" in protection.selectedOptions[0].dataset;
  const needed = { partner: partner.value, train, epsilon, stored: steps.value === "predict" };
  for (const label of form.querySelectorAll("[data-when]")) {
    label.hidden = label.control.disabled = !needed[label.dataset.when];
  }
}

// The job is built as text. An object would sort parties whose names are numbers, and the first party leads.
function jobOf(form) {
  const given = Object.fromEntries(new FormData(form)), number = (text) => (text ? Number(text) : undefined);
  const parties = [[form.dataset.party, given.data], ...(given.partner ? [[given.partner, given.theirs.trim()]] : [])];
  const job = { name: given.name.trim() };
  if (given.lead === "partner") parties.reverse();
  if (["match", "count"].includes(given.steps)) job.match = { count_only: given.steps === "count" };
  if (given.steps.includes("predict")) job.predict = { model: given.stored };
  if (given.steps.includes("train")) {
    const { task, model, protection, epsilon, epochs } = given;
    job.train = { task, model, protection: protection || undefined, epsilon: number(epsilon), epochs: number(epochs) };
  }
  const sections = parties.map(([party, data]) => `${JSON.stringify(party)}: ${JSON.stringify({ data })}`);
  return `{"parties": {${sections}}, ${JSON.stringify(job).slice(1)}`;
}

async function send(form) {
  if (form === signIn) {
    sessionStorage.token = encodeURI(form.elements.token.value.trim());
    return show();
  }
  const [body, type] = form.id === "job-form" ? [jobOf(form), "json"] : [form.elements.file.value, "toml"];
  form.dataset.key ??= crypto.getRandomValues(new Uint32Array(4)).join("-"); // so a second press makes no second job
  const headers = { "Content-Type": `application/${type}`, "Idempotency-Key": form.dataset.key };
  const { job } = await (await call("v1/jobs", { method: "POST", body, headers })).json();
  tell("Submitted");
  location.hash = `#/jobs/${job}`;
}

addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button) press(button).catch((error) => tell(error.message, true));
});
addEventListener("submit", (event) => {
  event.preventDefault();
  send(event.target).catch((error) => complain(event.target, error.message));
});
addEventListener("input", ({ target }) => {
  if (target.id !== "search") return arrangeForm();
  const { query } = address();
  query.set("search", target.value);
  query.delete("page");
  history.replaceState(null, "", `#/jobs?${query}`);
  clearTimeout(timer);
  timer = setTimeout(show, 150);
});
addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => document.hidden || !root.querySelector("[data-live], .problem") || show());
show();

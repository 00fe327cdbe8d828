// Calls the API, and tells the person how that went. The coordinator sends the console's scripts as one module.

const GIVE_UP_MS = 30_000;
const MS_A_LETTER = 80;
const NO_ANSWER = "The coordinator does not answer.";
const toast = document.getElementById("toast");
let toastTimer;

class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  // Whether the request may have taken effect all the same.
  get unanswered() {
    return this.status === 0 || this.status >= 500;
  }
}

// Gives the answer's body, as `read` says: "text", "json" or "blob". A download may take any time.
async function call(path, read, { headers, ...options } = {}) {
  const signal = read === "blob" ? null : AbortSignal.timeout(GIVE_UP_MS);
  let response;
  try {
    response = await fetch(path, { ...options, signal, headers: { Authorization: `Bearer ${sessionStorage.token}`, ...headers } });
    if (response.ok) return await response[read]();
  } catch {
    throw new Refusal(0, response ? "The coordinator's answer broke off." : NO_ANSWER);
  }
  const { error } = await response.json().catch(() => ({}));
  throw new Refusal(response.status, error ?? `The coordinator answered with status ${response.status}.`);
}

function complain(form, message) {
  Object.assign(form.querySelector("[role=alert]"), { textContent: message, hidden: !message });
}

function tell(message, { bad = false, lasting = false } = {}) {
  if (toast.textContent !== message) toast.textContent = message;
  toast.className = bad ? "bad" : "";
  clearTimeout(toastTimer);
  if (!lasting) toastTimer = setTimeout(() => (toast.textContent = ""), Math.max(bad ? 8000 : 5000, MS_A_LETTER * message.length));
}

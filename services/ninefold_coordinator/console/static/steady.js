// Refreshes a page so that nothing moves under the pointer, and lets no click or key count that was meant for something else.
//
// The children of a `data-kept` element keep their places: one that has gone stays, without its buttons, and a new one
// comes last. The attribute's value names children that have not gone, although the fresh page has no room for them.
// A `data-steady` element keeps the height that it first had, and scrolls if its content grows.

const OWN_ATTRIBUTES = ["open", "style"];
let pointer = null, intruder = null, pageWidth = innerWidth;

// Changes only what differs, so that focus, selection and open sections stay. A button that differs is replaced whole.
function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id || !old.attributes || old.nodeName === "BUTTON") {
    return old.replaceWith(fresh);
  }
  for (const { name } of [...old.attributes]) if (!fresh.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const wanted = [...fresh.children], ids = new Set(wanted.map((child) => child.id));
  if (old.hasAttribute("data-kept")) {
    for (const child of old.children) if (!ids.has(child.id) && !old.dataset.kept.includes(child.id)) retire(child);
    for (const child of wanted) {
      const there = old.children.namedItem(child.id);
      if (there) morph(there, child);
      else old.append(child);
    }
    return;
  }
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

function retire(card, outcome) {
  if (card.querySelector("button:focus")) card.focus({ preventScroll: true });
  for (const button of card.querySelectorAll("button")) button.disabled = true;
  card.dataset.gone = "";
  if (outcome) card.querySelector(".outcome").textContent = outcome;
}

function holdHeights() {
  const all = [...document.querySelectorAll("[data-steady]")];
  const sizes = all.map((one) => [one.getBoundingClientRect().height, one.scrollHeight > one.clientHeight + 1]);
  sizes.forEach(([height, grown], place) => {
    all[place].style.height ||= `${height}px`;
    all[place].classList.toggle("grown", grown);
  });
}

function actionAtPointer() {
  return pointer && document.elementFromPoint(...pointer)?.closest("[data-post]");
}

// Makes a change to the page. If that brings a button under a resting pointer, the next click on it does not count.
function steadily(change) {
  const before = actionAtPointer();
  change();
  holdHeights();
  const after = actionAtPointer();
  if (after !== before) intruder = after;
}

for (const type of ["pointermove", "pointerdown"]) {
  addEventListener(type, (event) => {
    pointer = [event.clientX, event.clientY];
    if (!intruder?.contains(event.target)) intruder = null;
  });
}
addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (!button || !event.detail || (event.detail === 1 && button !== intruder)) return;
  event.preventDefault();
  event.stopPropagation();
  if (event.detail > 1) return;
  intruder = null;
  tell("That button has just appeared under the pointer, so nothing was done. Read it, and click again.", { bad: true });
}, { capture: true });
addEventListener("keydown", (event) => {
  if (!event.repeat || event.target.matches("textarea")) return;
  if (event.key !== "Enter" && !(event.key === " " && event.target.matches("button"))) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
addEventListener("resize", () => {
  if (innerWidth === pageWidth) return;
  pageWidth = innerWidth;
  for (const one of document.querySelectorAll("[data-steady]")) {
    one.style.height = "";
    one.classList.remove("grown");
  }
  holdHeights();
});

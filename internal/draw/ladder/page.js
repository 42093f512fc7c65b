"use strict";
// Every listener is on the document or the window, so another script may
// replace the body. It must then call showPage.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byID = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Steps

const folded = new Set(["IPv4", "IPv6", "UDP", "key"]);
let chosen;

function choose(step) {
  if (!step) return;
  if (chosen) {
    chosen.removeAttribute("aria-current");
    chosen.tabIndex = -1;
  }
  chosen = step;
  step.setAttribute("aria-current", "step");
  step.tabIndex = 0; // Tab visits the ladder once, then goes on to the detail
  byID("chosen").textContent = step.querySelector(".label").textContent;
  markTerms(byID("chosen"), true);
  const detail = byID("detail");
  detail.replaceChildren(step.nextElementSibling?.content.cloneNode(true) ?? "");
  all("[data-width]", detail).forEach(drawBits);
  for (const header of all("details", detail)) {
    const name = header.dataset.header;
    header.append(byID("legend-" + name)?.content.cloneNode(true) ?? "");
    header.open = !folded.has(name);
    header.addEventListener("toggle", () => (header.open ? folded.delete(name) : folded.add(name)));
  }
  for (const cell of all(".state th, .state td", detail)) markTerms(cell, false);
}

function drawBits(field) {
  field.style.gridColumn = "span " + field.dataset.width;
  const bits = field.querySelector("code");
  const was = field.dataset.was ?? bits.textContent;
  bits.replaceChildren(...[...bits.textContent].map((bit, i) => element("i", { textContent: bit, className: bit === was[i] ? "" : "flipped" })));
}

// In a narrow window the detail is a sheet over the ladder. In a wide one this changes nothing.
const openDetail = (open) => document.body.classList.toggle("open", open);

// closeDetail first takes the focus out of the detail, where it would be lost.
function closeDetail(preventScroll) {
  if (document.activeElement.closest("aside")) chosen.focus({ preventScroll });
  openDetail(false);
}

function go(step, block = "nearest") {
  choose(step);
  openDetail(true);
  step.focus({ preventScroll: true });
  step.scrollIntoView({ block });
}

// Terms

let glossary = [];
let anyTerm;
let explained;

// markTerms wraps the first use of each term in an element's own text, unless it needs no explaining there.
function markTerms(parent, focusable, needless = []) {
  if (glossary.length === 0) return;
  const marked = new Set(needless);
  for (const node of [...parent.childNodes].filter((n) => n.nodeType === Node.TEXT_NODE)) {
    node.replaceWith(...node.data.split(anyTerm).map((text, i) => {
      const term = i % 2 === 1 && glossary.find((t) => t.whole.test(text));
      if (!term || marked.has(term)) return text;
      marked.add(term);
      const span = element("span", { className: "term", textContent: text });
      span.dataset.meaning = `${term.name}: ${term.meaning}`;
      if (focusable) span.tabIndex = 0;
      return span;
    }));
  }
}

function readGlossary() {
  const names = all("#glossary dt");
  glossary = names.map((dt) => ({ name: dt.textContent, whole: new RegExp(`^(?:${dt.dataset.pattern})$`), meaning: dt.nextSibling.textContent }));
  // A later term may contain an earlier one, as "RNR NAK" does, so it is tried first.
  anyTerm = new RegExp(`\\b(${names.map((dt) => dt.dataset.pattern).reverse().join("|")})\\b`);
}

// explain shows the meaning of a term beside it, or hides it if there is no term.
function explain(term) {
  const tip = byID("tip");
  explained?.removeAttribute("aria-describedby");
  explained = term;
  tip.hidden = !term;
  if (!term) return;
  term.setAttribute("aria-describedby", "tip");
  tip.textContent = term.dataset.meaning;
  const box = term.getBoundingClientRect();
  const above = box.top - tip.offsetHeight - 6;
  tip.style.left = Math.max(8, Math.min(box.left, document.documentElement.clientWidth - tip.offsetWidth - 8)) + "px";
  tip.style.top = (above < 0 ? box.bottom + 6 : above) + "px";
}

// Not mouseover, which also comes when the page moves under a resting mouse, and would hide what a key or a tap has shown.
for (const type of ["mousemove", "focusin", "click"]) document.addEventListener(type, (event) => explain(event.target.closest(".term")));
document.addEventListener("scroll", () => explain(explained?.isConnected ? explained : null), true);
addEventListener("pagehide", () => explain(null));

// Moving about

// place names an element and its height in the window, for the next page to put it back there.
const place = (e) => `#${e.id}@${Math.round(e.getBoundingClientRect().top)}`;

function followHash() {
  const [id, top] = location.hash.slice(1).split("@");
  const target = byID(id);
  if (!target) return;
  if (top) scrollBy(0, target.getBoundingClientRect().top - Number(top));
  if (target.matches(".step")) go(target, top ? "nearest" : "start");
  else target.focus();
}

document.addEventListener("click", (event) => {
  const step = event.target.closest(".step");
  const link = event.target.closest("a");
  if (step) {
    choose(step);
    openDetail(true);
    if (getComputedStyle(byID("close")).display !== "none") step.scrollIntoView({ block: "nearest" });
  } else if (event.target.id === "close") {
    closeDetail(event.detail > 0); // a mouse or a finger may have scrolled away from the step on purpose
  } else if (link?.dataset.key) {
    link.href = link.getAttribute("href").split("#")[0] + place(chosen);
  } else if (link?.getAttribute("href") === location.hash) {
    followHash(); // the browser tells of no change
  }
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key !== "Escape" && event.target.matches("select, input")) return;
  // Off the ladder, and past either end of it, the arrows scroll the page as usual.
  const move = { j: 1, k: -1, ...(event.target.matches(".step") && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  const action = all("#detail [data-key]").find((a) => a.dataset.key === event.key);
  const steps = all(".step");
  const next = move && steps[steps.indexOf(chosen) + move];
  if (event.key === "Escape" && explained) explain(null);
  else if (event.key === "Escape") closeDetail(false);
  else if (next) go(next);
  else if (action) action.click();
  else return;
  event.preventDefault();
});

// A list takes effect at once, unless its form has a button to confirm it.
document.addEventListener("change", ({ target }) => {
  if (!target.matches("select")) return;
  target.form.action = place(target);
  if (!target.form.querySelector(".confirm")) target.form.requestSubmit();
});

addEventListener("hashchange", followHash);
// Back may bring a page as it was left, with a list that shows the setting of the page after it.
addEventListener("pageshow", () => all("form").forEach((form) => form.reset()));

function showPage() {
  const { address } = document.body.dataset;
  if (address) history.replaceState(null, "", address + location.hash);
  readGlossary();
  for (const text of all(".prose, label span")) markTerms(text, true);
  const introduced = glossary.filter((term) => all("#words dt").some((dt) => dt.textContent === term.name));
  for (const meaning of all("#words dd")) markTerms(meaning, true, introduced);
  for (const text of all(".part, .note, .ends b")) markTerms(text, false);
  chosen = undefined;
  choose(document.querySelector(".step:not(.local)") ?? document.querySelector(".step"));
  const lesson = document.querySelector("nav [aria-current]");
  if (lesson) {
    lesson.closest("nav").scrollTop = lesson.offsetTop - innerHeight / 2;
    lesson.closest("ol").scrollLeft = lesson.offsetLeft - 40; // in a narrow window the menu is one row
  }
  followHash();
}

showPage();

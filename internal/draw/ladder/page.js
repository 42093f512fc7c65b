"use strict";
// Every listener is on the document or the window, so another script may
// replace the body. It must then call showPage.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const byID = (id) => document.getElementById(id);
function element(tag, properties, ...children) {
  const e = Object.assign(document.createElement(tag), properties);
  e.append(...children);
  return e;
}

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
  if (step.parentNode.dataset.group) detail.prepend(element("p", { className: "actions" }, groupButton(step)));
  detail.append(...(step.dataset.headers?.split(" ").map(drawHeader) ?? []));
  for (const header of all("details", detail)) {
    const name = header.dataset.header;
    if (name === "key") header.append(byID("legend-key").content.cloneNode(true));
    header.open = !folded.has(name);
    header.addEventListener("toggle", () => (header.open ? folded.delete(name) : folded.add(name)));
  }
  for (const cell of all(".state th, .state td", detail)) markTerms(cell, false);
}

// showOnly hides the steps of all groups but one. With no group it shows them all.
function showOnly(group) {
  byID("only").value = group;
  for (const row of all(".ladder > li")) row.hidden = group ? row.dataset.group !== group : row.matches(".ends[data-group]");
  choose(chosen.parentNode.hidden ? document.querySelector("li:not([hidden]) > .step") : chosen);
}

// groupButton shows a step's group alone, or all groups again, and keeps the step in view.
function groupButton(step) {
  const group = byID("only").value ? "" : step.parentNode.dataset.group;
  const onclick = () => {
    showOnly(group);
    go(step, "center");
  };
  return element("button", { onclick }, group ? "Show this connection alone" : "Show every connection");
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

// Headers

let catalog; // catalog.go gives its form

function drawHeader(index) {
  const [title, text, ...indexes] = catalog.headers[index];
  const [name, words] = catalog.titles[title];
  const fields = indexes.map(readField);
  const header = element("details", {}, element("summary", {}, element("b", {}, name), " " + words));
  header.dataset.header = name;
  const list = (className, pairs) => element("dl", { className }, ...pairs.flatMap(([term, meaning]) => [element("dt", {}, term), element("dd", {}, meaning)]));
  if (text) header.append(element("pre", {}, text));
  else if (fields[0].bits) header.append(drawWords(fields), list("", fields.filter((f) => f.meaning).map((f) => [f.name, f.meaning])));
  else header.append(list("values", fields.map((f) => [f.name, f.value])));
  return header;
}

function readField(index) {
  const [kind, value, hex, was = hex] = catalog.fields[index];
  const [name, width, meaning] = catalog.kinds[kind];
  const bits = (digits) => (digits ? BigInt("0x" + digits).toString(2).padStart(width, "0") : "·".repeat(width));
  return { name, value, meaning, bits: bits(hex), was: bits(was) };
}

// drawWords lays a header out in rows of 32 bits, as the specification draws it.
function drawWords(fields) {
  const wordBits = 32;
  const table = element("div", { className: "bits" });
  let used = 0;
  for (const { name, value, bits, was } of fields) {
    for (let at = 0; at < bits.length; at += wordBits) {
      const digits = [...bits.slice(at, at + wordBits)].map((bit, i) => element("i", { className: bit === was[at + i] ? "" : "flipped" }, bit));
      const cell = element("span", {}, element("small", {}, at ? "" : name), element("b", {}, at ? "" : value), element("code", {}, ...digits));
      cell.style.gridColumn = "span " + digits.length;
      if (used % wordBits === 0) table.append(element("p"));
      table.lastChild.append(cell);
      used += digits.length;
    }
  }
  return table;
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
  if (target.matches("#only option")) {
    showOnly(target.value);
    return byID("only").scrollIntoView();
  }
  if (target.closest("li[hidden]")) showOnly("");
  if (top) scrollBy(0, target.getBoundingClientRect().top - Number(top));
  if (target.matches(".step")) go(target, top ? "nearest" : target.dataset.from ? "center" : "start");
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
  } else if (event.target.matches(".confirm")) {
    event.target.form.action = place(event.target.form.querySelector("select"));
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
  const steps = all("li:not([hidden]) > .step");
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
  if (target.id === "only") showOnly(target.value);
  if (!target.matches("form select") || target.form.querySelector(".confirm")) return;
  target.form.action = place(target);
  target.form.requestSubmit();
});

addEventListener("hashchange", followHash);
// Back may bring a page as it was left, with a list that shows the setting of the page after it.
addEventListener("pageshow", () => all("form").forEach((form) => form.reset()));

// placeOnRails hands the numbers to page.css, since the page's policy allows no style attribute.
function placeOnRails(ladder) {
  ladder.style.setProperty("--gaps", Math.max(1, ladder.dataset.rails - 1));
  for (const step of all(".step", ladder)) {
    step.style.setProperty("--from", step.dataset.from);
    step.style.setProperty("--to", step.dataset.to);
  }
}

function showPage() {
  const { address } = document.body.dataset;
  if (address) history.replaceState(null, "", address + location.hash);
  catalog = JSON.parse(byID("catalog").textContent);
  all("[data-rails]").forEach(placeOnRails);
  readGlossary();
  for (const text of all(".prose, label span")) markTerms(text, true);
  const introduced = glossary.filter((term) => all("#words dt").some((dt) => dt.textContent === term.name));
  for (const meaning of all("#words dd")) markTerms(meaning, true, introduced);
  for (const text of all(".part, .note, .ends b")) markTerms(text, false);
  chosen = undefined;
  choose(byID(document.querySelector(".ladder")?.dataset.chosen) ?? document.querySelector(".step:not(.local)") ?? document.querySelector(".step"));
  followHash();
}

showPage();

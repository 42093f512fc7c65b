"use strict";
const steps = [...document.querySelectorAll(".step")];
const detail = document.getElementById("detail");
const folded = new Set(["IPv4", "IPv6", "UDP"]);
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
  document.getElementById("chosen").textContent = step.querySelector(".label").textContent;
  const template = step.nextElementSibling;
  detail.replaceChildren(template ? template.content.cloneNode(true) : "");
  for (const field of detail.querySelectorAll("[data-width]")) {
    field.style.gridColumn = "span " + field.dataset.width;
    const bits = field.querySelector("code");
    bits.replaceChildren(...[...bits.textContent].map((bit) => Object.assign(document.createElement("i"), { textContent: bit })));
  }
  for (const header of detail.querySelectorAll("details")) {
    const name = header.dataset.header;
    const legend = document.getElementById("legend-" + name);
    if (legend) header.append(legend.content.cloneNode(true));
    header.open = !folded.has(name);
    header.addEventListener("toggle", () => (header.open ? folded.delete(name) : folded.add(name)));
  }
}

function go(step) {
  if (!step) return;
  choose(step);
  step.focus();
}

for (const step of steps) step.addEventListener("click", () => choose(step));

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  const onLadder = event.target === document.body || event.target.matches(".step");
  const move = { j: 1, k: -1, ...(onLadder && { ArrowDown: 1, ArrowUp: -1 }) }[event.key];
  const action = [...detail.querySelectorAll("[data-key]")].find((a) => a.dataset.key === event.key);
  if (move) go(steps[steps.indexOf(chosen) + move]);
  else if (action) action.click();
  else return;
  event.preventDefault();
});

for (const select of document.querySelectorAll("select")) {
  select.id = select.name;
  select.addEventListener("change", () => {
    select.form.action = `#${select.id}@${Math.round(scrollY)}`; // so that it has the focus again afterwards
    select.form.submit();
  });
}

// An action loads a new page, which should open just where this one was.
detail.addEventListener("click", (event) => {
  const action = event.target.closest("[data-key]");
  if (action) action.hash = `${chosen.id}@${Math.round(scrollY)}`;
});

const [id, scrolled] = location.hash.slice(1).split("@");
const target = document.getElementById(id);
choose(steps.includes(target) ? target : steps.find((s) => !s.matches(".local")) || steps[0]);
const lesson = document.querySelector("nav [aria-current]");
if (lesson) lesson.closest("ol").scrollLeft = lesson.offsetLeft - 40; // in a narrow window the menu is one row
if (scrolled) scrollTo(0, Number(scrolled));
if (target) target.focus();

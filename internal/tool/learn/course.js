"use strict";
// This is what both sites remember in the browser: the student's progress, and
// how each page was left. It runs after the page's own script, and uses its functions.

// Progress

// Progress is a cookie because local storage belongs to one port, and
// `gorxe learn --serve` may get another port each time.
const cookiePrefix = "gorxe-learn=";
const cookiePath = new URL(".", document.currentScript.src).pathname;
const cookieSeconds = 400 * 24 * 60 * 60; // the most that browsers allow

// Progress has "solved" for each solved lesson, and the "lesson" and "settings" of the latest run. Lessons go by number.
function readProgress() {
  const cookie = document.cookie.split("; ").find((c) => c.startsWith(cookiePrefix)) ?? "";
  return new URLSearchParams(cookie.slice(cookiePrefix.length));
}

function writeProgress(progress) {
  document.cookie = `${cookiePrefix}${progress}; path=${cookiePath}; max-age=${cookieSeconds}; samesite=lax`;
}

const numberOf = (link) => link.firstChild.textContent;
const lessonLinks = () => all("nav ol a").filter((link) => /^\d+$/.test(numberOf(link)));

function currentSettings() {
  const settings = new URLSearchParams(location.search);
  settings.delete("lesson");
  return settings.toString();
}

// Every visit starts at lesson 0 with no settings, so that page says nothing of where the student stopped.
const atFrontPage = () => lessonLinks()[0].hasAttribute("aria-current") && !currentSettings();

function recordProgress() {
  const current = lessonLinks().find((link) => link.hasAttribute("aria-current"));
  if (!current || atFrontPage()) return;
  const progress = readProgress();
  const lesson = numberOf(current);
  progress.set("lesson", lesson);
  progress.set("settings", currentSettings());
  if (byID("solved") && !progress.getAll("solved").includes(lesson)) progress.append("solved", lesson);
  writeProgress(progress);
}

function startAfresh() {
  if (!confirm("Forget which lessons you have solved, and start again at lesson 0?")) return;
  writeProgress("");
  lessonLinks()[0].click();
}

const afreshButton = () => element("button", { type: "button", textContent: "Start afresh", onclick: startAfresh });

function showProgress() {
  all(".progress, .tick").forEach((e) => e.remove());
  const progress = readProgress();
  const lessons = lessonLinks();
  const solved = lessons.filter((link) => progress.getAll("solved").includes(numberOf(link)));
  for (const link of solved) link.append(element("b", { className: "tick", role: "img", ariaLabel: "solved", textContent: "✓" }));

  const latest = lessons.find((link) => numberOf(link) === progress.get("lesson"));
  if (!latest) return;
  const count = element("p", { className: "progress", textContent: `${solved.length} of ${lessons.length} solved` });
  count.append(afreshButton());
  document.querySelector("nav ol").before(count);
  if (atFrontPage() && latest !== lessons[0]) offerToGoOn(latest, progress.get("settings"));
}

function offerToGoOn(link, settings) {
  const number = numberOf(link);
  const title = link.childNodes[1].textContent;
  const actions = element("p", { className: "actions" });
  const href = `?lesson=${number}&${settings ?? ""}`; // both sites take this form of address
  actions.append(element("a", { href, textContent: `Go on with lesson ${number}: ${title} →` }), afreshButton());
  const offer = element("section", { id: "go-on", className: "progress box plain" });
  offer.append(element("h2", { textContent: "Welcome back" }), actions);
  document.querySelector("h1").before(offer);
}

// Views

// A view is how a page was left. Back may make the page again, and must not change what a key will act on.
let viewKey;

// The detail and the progress are left out, since they are made again.
const controls = () => all(":is(a, button, select, summary):not(aside *, .progress *)");

// Positions are taken from the chosen step, or the title, since the text above it may change.
const landmarkTop = () => (chosen ?? document.querySelector("h1")).getBoundingClientRect().top;

// withStorage does nothing in a browser that forbids storage, or has no room.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

function saveView() {
  if (!viewKey) return;
  const focused = document.activeElement.closest("aside") ? chosen : document.activeElement;
  const view = {
    step: chosen?.id,
    top: landmarkTop(),
    focus: controls().indexOf(focused),
    open: document.body.classList.contains("open"),
    only: byID("only")?.value, // the connection that a report shows alone
  };
  withStorage((storage) => storage.setItem(viewKey, JSON.stringify(view)));
}

function restoreView() {
  const view = withStorage((storage) => JSON.parse(storage.getItem(viewKey)));
  if (!view) return followHash();
  if (byID("only")) showOnly(view.only ?? "");
  choose(byID(view.step));
  openDetail(view.open);
  controls()[view.focus]?.focus({ preventScroll: true });
  scrollBy(0, landmarkTop() - view.top);
}

function scrollMenu() {
  const current = document.querySelector("nav [aria-current]");
  if (!current) return;
  current.closest("nav").scrollTop = current.offsetTop - innerHeight / 2;
  current.closest("ol").scrollLeft = current.offsetLeft - 40; // in a narrow window the menu is one row
}

// enterPage follows showPage. The student is returning if Back, Forward or Reload brought the page.
function enterPage(returning) {
  viewKey = "gorxe-learn " + location.pathname + location.search;
  recordProgress();
  showProgress();
  scrollMenu();
  if (returning) restoreView();
  else followHash(); // again, since the progress has moved the page
}

const loadedOnReturn = performance.getEntriesByType("navigation").some(({ type }) => type === "back_forward" || type === "reload");

// The browser would restore the position too, at a time of its own. It gets that job back for the links within the page.
if (loadedOnReturn) {
  history.scrollRestoration = "manual";
  addEventListener("click", () => (history.scrollRestoration = "auto"), { capture: true, once: true });
}

addEventListener("pagehide", saveView);
addEventListener("pageshow", ({ persisted }) => persisted && viewKey && enterPage(true));
if (!byID("loading")) enterPage(loadedOnReturn); // the static site calls it when the engine has loaded

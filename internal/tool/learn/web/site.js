"use strict";
// This stands in for the server: it asks the engine for each page, and swaps it
// for the one on show. The page's own script, which has showPage, and course.js do the rest.

let shownQuery;

// The engine cannot make a capture's report again from its address, so each is kept for Back and Forward.
const reports = new Map();

function show({ body }, returning) {
  saveView();
  const page = new DOMParser().parseFromString(new TextDecoder().decode(body), "text/html");
  document.title = page.title;
  document.body = page.body; // its copy of the script does not run
  scrollTo(0, 0);
  showPage();
  enterPage(returning);
  shownQuery = location.search;
}

function save({ body, filename }) {
  const href = URL.createObjectURL(new Blob([body]));
  element("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const get = ({ search }) => reports.get(search) ?? gorxe.get(search.slice(1));

// visit goes to a new address.
function visit(url) {
  const reply = get(url);
  if (reply.filename) return save(reply);
  history.pushState(null, "", url);
  show(reply, false);
}

// showAddress shows the page of the address that the browser is at.
function showAddress(returning) {
  const reply = get(location);
  if (!reply.filename) return show(reply, returning);
  save(reply);
  const page = new URL(location);
  page.searchParams.delete("save");
  history.replaceState(null, "", page);
  show(get(page), returning);
}

// busy shows a note during work that may freeze the page for seconds.
async function busy(text, work) {
  const note = document.body.appendChild(element("p", { id: "busy", role: "status", textContent: text }));
  await new Promise((painted) => requestAnimationFrame(() => setTimeout(painted)));
  try {
    return await work();
  } finally {
    note.remove();
  }
}

// The whole file is held in memory.
const maxCapture = 1 << 30;

async function analyze(file) {
  if (!file) return;
  try {
    if (file.size > maxCapture) throw new Error("it is larger than 1 GiB; use the command gorxe analyze, which has no limit");
    const reply = await busy(`Reading ${file.name}…`, async () => gorxe.analyze(file.name, new Uint8Array(await file.arrayBuffer())));
    const url = new URL(`?lesson=analyze&report=${Date.now()}`, location);
    reports.set(url.search, reply);
    visit(url);
  } catch (error) {
    complain(`${file.name} cannot be read: ${error.message}`);
  }
}

function complain(text) {
  all("#mistake, #loading").forEach((e) => e.remove());
  document.querySelector("h1").after(element("section", { id: "mistake", className: "box fault", textContent: text }));
  scrollTo(0, 0);
}

function listen() {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='?']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const follow = () => visit(new URL(link.href));
    if (link.closest("nav, #onward")) busy("Running the engine…", follow); // a lesson's first run may have much to measure
    else follow();
  });
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    const url = new URL(event.target.action);
    url.search = new URLSearchParams(new FormData(event.target));
    visit(url);
  });
  addEventListener("popstate", () => location.search !== shownQuery && showAddress(true));
  document.addEventListener("change", ({ target }) => analyze(target.files?.[0]));
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", (event) => {
    event.preventDefault();
    analyze(event.dataTransfer.files[0]);
  });
}

// The engine is stored compressed, since not every host compresses. Some undo that on the way.
async function fetchEngine() {
  const response = await fetch("engine.wasm.gz");
  if (!response.ok) throw new Error(`engine.wasm.gz: HTTP status ${response.status}`);
  const file = await response.blob();
  const gzipped = new Uint8Array(await file.slice(0, 1).arrayBuffer())[0] === 0x1f;
  return new Response(gzipped ? file.stream().pipeThrough(new DecompressionStream("gzip")) : file).arrayBuffer();
}

async function start() {
  if (location.protocol === "file:") throw new Error("a browser will not fetch it from a file: address; serve this folder, as with python3 -m http.server");
  const go = new Go();
  const { instance } = await WebAssembly.instantiate(await fetchEngine(), go.importObject);
  go.run(instance); // which defines gorxe before it first waits
  listen();
  showAddress(loadedOnReturn);
}

start().catch((error) => complain(`The engine did not load: ${error.message}`));

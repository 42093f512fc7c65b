"use strict";
// This stands in for the server: it asks the engine for each page, and swaps it
// for the one on show. The page's own script, which has showPage, does the rest.

let shownQuery;

function show({ body }) {
  const page = new DOMParser().parseFromString(new TextDecoder().decode(body), "text/html");
  document.title = page.title;
  document.body = page.body; // its copy of the script does not run
  scrollTo(0, 0);
  showPage();
  shownQuery = location.search;
}

function save({ body, filename }) {
  const href = URL.createObjectURL(new Blob([body]));
  element("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

// visit goes to an address. It is the current one unless another is given.
function visit(url) {
  const reply = gorxe.get((url ?? location).search.slice(1));
  if (reply.filename) return save(reply);
  if (url) history.pushState(null, "", url);
  show(reply);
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
    history.pushState(null, "", "?lesson=analyze&result"); // not the picker's own address, so that Back leads there
    show(reply);
  } catch (error) {
    complain(`${file.name} cannot be read: ${error.message}`);
  }
}

function complain(text) {
  byID("mistake")?.remove();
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
  addEventListener("popstate", () => location.search !== shownQuery && visit());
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
  visit();
}

start().catch((error) => complain(`The engine did not load: ${error.message}`));

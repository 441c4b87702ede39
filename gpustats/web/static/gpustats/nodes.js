// The grid of nodes: the card that opens over a tile, and moving between tiles by keyboard.
const OPEN = ".node:is(:hover, :focus-within)";
const CARD_MARGIN_PIXELS = 12;

let nodeToEnter = null; // Enter was pressed on it before its card had loaded
let jobLink = null; // in a card; it opened the job that the modal shows

const tileOf = (node) => node.querySelector(".tile");

// A refresh must not reopen a card.
Idiomorph.defaults.callbacks.beforeAttributeUpdated = (name, old) => !(name === "class" && old.matches(".node.dismissed"));

function keepInWindow(card) {
  const room = document.documentElement.clientWidth - card.parentElement.getBoundingClientRect().left;
  card.style.left = `${Math.min(0, room - card.offsetWidth - CARD_MARGIN_PIXELS)}px`;
}

function enterCard(node) {
  const link = node.querySelector(".hover a");
  nodeToEnter = link ? null : node;
  link?.focus();
}

document.addEventListener("htmx:afterSettle", (event) => {
  if (event.target.id === "live") document.querySelectorAll(OPEN).forEach((node) => htmx.trigger(node, "reload-card"));
  if (!event.target.matches(".hover")) return;
  const card = event.target;
  const node = card.parentElement;
  keepInWindow(card);
  if (!node.matches(":focus-within")) return;
  // Only as it opens by touch or keyboard: a passing mouse or a refresh must not move the page.
  if (event.detail.requestConfig.triggeringEvent.type === "focus") card.scrollIntoView({ block: "nearest" });
  if (node === nodeToEnter) enterCard(node);
});

for (const name of ["click", "focusin", "mouseover"]) {
  document.addEventListener(name, (event) => event.target.closest?.(".tile")?.parentElement.classList.remove("dismissed"));
}

document.addEventListener("click", (event) => {
  if (event.target.closest("[data-job]")) jobLink = event.target.closest(".node [data-job]");
  const tile = event.target.closest(".tile");
  if (!tile) return;
  tile.focus(); // Safari does not focus a button that is tapped
  const isByKeyboard = event.detail === 0;
  if (isByKeyboard) enterCard(tile.parentElement);
});

// The card closed when the modal took the focus, so the browser cannot give the focus back by itself.
document.getElementById("modal").addEventListener("close", () => {
  if (!jobLink?.isConnected) return;
  tileOf(jobLink.closest(".node")).focus();
  jobLink.focus();
});

// Returns the nearest tile of the next row, among tiles in the order of travel.
function inNextRow(tile, others) {
  const from = tile.getBoundingClientRect();
  const topOf = (other) => other.getBoundingClientRect().top;
  const distance = (other) => Math.abs(other.getBoundingClientRect().left - from.left);
  const firstOfRow = others.find((other) => topOf(other) !== from.top);
  if (!firstOfRow) return undefined;
  const row = others.filter((other) => topOf(other) === topOf(firstOfRow));
  return row.sort((a, b) => distance(a) - distance(b))[0];
}

function tileFor(key, tile) {
  const tiles = [...document.querySelectorAll(".tile")];
  const position = tiles.indexOf(tile);
  switch (key) {
    case "ArrowLeft": return tiles[position - 1];
    case "ArrowRight": return tiles[position + 1];
    case "ArrowUp": return inNextRow(tile, tiles.slice(0, position).reverse());
    case "ArrowDown": return inNextRow(tile, tiles.slice(position + 1));
    case "Home": return tiles[0];
    case "End": return tiles.at(-1);
  }
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    event.target.closest(".node")?.querySelector(".tile").focus();
    document.querySelectorAll(OPEN).forEach((node) => node.classList.add("dismissed"));
  }
  if (!event.target.matches(".tile") || event.altKey || event.ctrlKey || event.metaKey) return;
  // With the cards closed, Tab passes over their links.
  if (event.key === "Tab") document.querySelectorAll(OPEN).forEach((node) => node.classList.add("dismissed"));
  const next = tileFor(event.key, event.target);
  if (next) {
    event.preventDefault();
    next.focus();
  }
});

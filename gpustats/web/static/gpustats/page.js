// What every page does besides showing HTML: live refreshes, the theme switch, and the modules imported here.
import { drawAll } from "./charts.js";
import "./forms.js";
import "./job-modal.js";

// A refresh changes only what differs, so the scroll position and the focus stay.
// Charts and lazily loaded parts keep their insides: false tells Idiomorph to leave an element alone.
Idiomorph.defaults.callbacks.beforeNodeMorphed = (old, fresh) => {
  if (old.dataset?.chart && fresh.dataset?.chart) {
    old.dataset.chart = fresh.dataset.chart;
    return false;
  }
  const isKept = old.hasAttribute?.("data-keep") && fresh.hasAttribute?.("data-keep");
  return !isKept;
};

document.addEventListener("htmx:beforeRequest", (event) => {
  const isRefresh = ["live", "log-tails"].includes(event.detail.elt.id);
  if (isRefresh && document.hidden) event.preventDefault();
});

document.addEventListener("htmx:afterRequest", (event) => {
  const status = event.detail.xhr.status; // 0 if there was no reply
  document.getElementById("offline").hidden = status > 0 && status < 500;
});

document.addEventListener("htmx:afterSettle", () => drawAll());

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

function switchTheme() {
  const systemTheme = prefersDark.matches ? "dark" : "light";
  const oldTheme = document.documentElement.dataset.theme ?? systemTheme;
  const newTheme = oldTheme === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = newTheme;
  localStorage.theme = newTheme;
  drawAll(true);
}

prefersDark.addEventListener("change", () => drawAll(true));
document.getElementById("theme").addEventListener("click", switchTheme);

drawAll();

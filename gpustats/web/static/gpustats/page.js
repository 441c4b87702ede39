// What pages do besides showing HTML: the job modal, live refreshes and the theme switch.
import { drawAll } from "./charts.js";

const modal = document.getElementById("modal");
const modalBody = document.getElementById("modal-body");

function setOpenJob(id) {
  const url = new URL(location);
  if (id) url.searchParams.set("job", id);
  else url.searchParams.delete("job");
  if (url.href !== location.href) history.pushState(null, "", url);
}

function say(textContent) {
  modalBody.replaceChildren(Object.assign(document.createElement("p"), { className: "empty", textContent }));
}

function showJobInUrl() {
  const id = new URL(location).searchParams.get("job");
  if (!/^\d+$/.test(id)) return modal.close();
  say("Loading…");
  if (!modal.open) modal.showModal();
  htmx.ajax("GET", `${modal.dataset.url}/${id}`, { source: modalBody, target: modalBody }).catch(() => say("The server is not answering. Close this and try again in a moment."));
}

if (modal) {
  document.addEventListener("click", (event) => {
    const link = event.target.closest("[data-job]");
    if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
      event.preventDefault();
      setOpenJob(link.dataset.job);
      showJobInUrl();
    }
    const box = modal.getBoundingClientRect();
    if (event.target === modal && (event.clientX < box.left || event.clientX > box.right)) modal.close();
  });
  modal.addEventListener("close", () => {
    if (modal.open) return; // opened again before this event came
    setOpenJob(null);
    modalBody.replaceChildren();
  });
  addEventListener("popstate", showJobInUrl);
  showJobInUrl();
}

// A refresh changes only what differs, so scroll position and focus stay. Charts and lazily loaded parts keep their insides.
Idiomorph.defaults.callbacks.beforeNodeMorphed = (old, fresh) => {
  if (old.dataset?.chart && fresh.dataset?.chart) old.dataset.chart = fresh.dataset.chart;
  else if (!(old.hasAttribute?.("data-keep") && fresh.hasAttribute?.("data-keep"))) return true;
  return false;
};

const offline = document.getElementById("offline");
document.addEventListener("htmx:beforeRequest", (event) => {
  if (document.hidden && event.detail.elt.id === "live") event.preventDefault();
});
document.addEventListener("htmx:afterRequest", (event) => {
  offline.hidden = event.detail.xhr.status > 0 && event.detail.xhr.status < 500;
});
document.addEventListener("htmx:beforeSwap", (event) => {
  if (event.detail.target !== modalBody) return;
  // Errors are shown too, but not the reply for a job that has been closed since.
  const isWanted = event.detail.pathInfo.requestPath.endsWith(`/${new URL(location).searchParams.get("job")}`);
  Object.assign(event.detail, { shouldSwap: isWanted, isError: false });
});
document.addEventListener("htmx:afterSettle", () => drawAll());

document.querySelector("[data-submit-on-change]")?.addEventListener("change", (event) => {
  if (event.target.matches("select, [type=checkbox]")) event.currentTarget.requestSubmit();
});
// Keeps empty fields out of the URL.
document.addEventListener("formdata", (event) => {
  for (const [name, value] of [...event.formData]) if (value === "") event.formData.delete(name);
});
document.addEventListener("submit", (event) => {
  if (event.target.dataset.confirm && !confirm(event.target.dataset.confirm)) event.preventDefault();
});

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => drawAll(true));
document.getElementById("theme").addEventListener("click", () => {
  const theme = document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");
  localStorage.theme = document.documentElement.dataset.theme = theme === "dark" ? "light" : "dark";
  drawAll(true);
});

drawAll();

// Opens a job over the page that lists it. The URL's `job` says which is open.
const modal = document.getElementById("modal");
const modalBody = document.getElementById("modal-body");
// Marks a history entry that lies on top of the same page with no job open.
const OVER_PAGE = { isOverPage: true };

let opener = null; // the link that gets the focus back
let goingBack = null; // a promise, while the closed job's history entry is being left

function jobInUrl() {
  const id = new URL(location).searchParams.get("job");
  return /^\d+$/.test(id) ? id : null;
}

function urlWithJob(id) {
  const url = new URL(location);
  if (id) url.searchParams.set("job", id);
  else url.searchParams.delete("job");
  return url;
}

function say(text) {
  const paragraph = document.createElement("p");
  paragraph.className = "empty";
  paragraph.textContent = text;
  modalBody.replaceChildren(paragraph);
}

function showJobInUrl() {
  const id = jobInUrl();
  if (!id) return modal.close();
  say("Loading…");
  if (!modal.open) {
    if (opener?.dataset.job !== id) opener = linkTo(id);
    modal.showModal();
  }
  const request = htmx.ajax("GET", `${modal.dataset.url}/${id}`, { source: modalBody, target: modalBody });
  request.catch(() => say("The server is not answering. Close this and try again in a moment."));
}

function linkTo(id) {
  return document.querySelector(`main [data-job="${id}"]`);
}

async function openJob(link) {
  await goingBack;
  const url = urlWithJob(link.dataset.job);
  if (modal.open) {
    history.replaceState(history.state, "", url);
  } else {
    opener = link;
    history.pushState(OVER_PAGE, "", url);
  }
  showJobInUrl();
}

// Closing undoes the step that opened the job, so that Back does not open it again.
function takeJobOutOfUrl() {
  if (!jobInUrl() || goingBack) return;
  if (!history.state?.isOverPage) return history.replaceState(null, "", urlWithJob(null));
  goingBack = new Promise((resolve) => addEventListener("popstate", resolve, { once: true }));
  goingBack.then(() => (goingBack = null));
  history.back();
}

// The browser does this too, but only for a link that was focused and that no refresh has replaced.
function returnFocus() {
  if (!opener) return;
  const link = opener.isConnected ? opener : linkTo(opener.dataset.job);
  link?.focus();
}

function onClose() {
  if (modal.open) return; // opened again before this event came
  takeJobOutOfUrl();
  modalBody.replaceChildren();
  returnFocus();
}

function onClick(event) {
  const link = event.target.closest("[data-job]");
  const wantsNewTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (link && !wantsNewTab) {
    event.preventDefault();
    openJob(link);
  } else if (event.target === modal && isBesideModal(event)) {
    modal.close();
  }
}

function isBesideModal(click) {
  const box = modal.getBoundingClientRect();
  return click.clientX < box.left || click.clientX > box.right;
}

// Errors are shown too, but not the reply for a job that has been closed since.
function showWantedReply(event) {
  if (event.detail.target !== modalBody) return;
  event.detail.shouldSwap = event.detail.pathInfo.requestPath.endsWith(`/${jobInUrl()}`);
  event.detail.isError = false;
}

if (modal) {
  document.addEventListener("click", onClick);
  document.addEventListener("htmx:beforeSwap", showWantedReply);
  modal.addEventListener("close", onClose);
  addEventListener("popstate", showJobInUrl);
  showJobInUrl();
}

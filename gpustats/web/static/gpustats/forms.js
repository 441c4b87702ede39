// Keeps a page's controls and its URL in step, and asks before a form does what cannot be undone.

document.querySelector("[data-submit-on-change]")?.addEventListener("change", (event) => {
  if (event.target.matches("select, [type=checkbox]")) event.currentTarget.requestSubmit();
});

// Keeps blank fields out of the URL. A name may have several fields, of which only some are blank.
document.addEventListener("formdata", (event) => {
  if (event.target.method !== "get") return;
  const fields = [...event.formData];
  for (const [name] of fields) event.formData.delete(name);
  for (const [name, value] of fields) {
    if (value.trim()) event.formData.append(name, value);
  }
});

// Back may bring a page back as it was left: with the controls that led away from it, over its own rows.
// Where the browser loads it afresh instead, the forms' autocomplete="off" prevents the same.
addEventListener("pageshow", (event) => {
  if (!event.persisted) return;
  for (const form of document.forms) {
    if (form.method === "get") form.reset();
  }
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

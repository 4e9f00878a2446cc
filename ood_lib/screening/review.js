// Labels for the flagged images of report.html, and their download as review.csv.
const form = document.getElementById("review");
const flags = JSON.parse(form.dataset.flags); // path and checksum, as CSV cells; group; picture
const menus = [...document.querySelectorAll("select")];
const NEW_CLASS = "new";

const nameField = (menu) => menu.nextElementSibling;
const chosen = (menu) =>
  menu?.value === NEW_CLASS ? nameField(menu).value.trim() : menu?.selectedOptions[0].dataset.label;
const labelOf = (flag) =>
  chosen(document.getElementById(`picture-${flag.picture}`)) ||
  chosen(document.getElementById(`group-${flag.group}`));
// An apostrophe keeps a spreadsheet from reading a formula.
const asText = (label) => label.replace(/^(?=\s*[=+\-@])/, "'");
const quoted = (cell) => `"${cell.replaceAll('"', '""')}"`;

function show() {
  for (const menu of menus) nameField(menu).hidden = menu.value !== NEW_CLASS;
  const count = flags.filter(labelOf).length;
  form.querySelector("output").value = `${count} of ${flags.length} flagged files have a label.`;
  form.querySelector("button").disabled = !count;
}

// The browser keeps the labels where it may, so that a closed page loses none.
function withStorage(action) {
  try {
    action(localStorage, form.dataset.run);
  } catch {}
}

withStorage((storage, run) =>
  JSON.parse(storage.getItem(run))?.forEach(([value, name], at) => {
    menus[at].value = value;
    nameField(menus[at]).value = name;
  }),
);
document.addEventListener("input", () => {
  const state = menus.map((menu) => [menu.value, nameField(menu).value]);
  withStorage((storage, run) => storage.setItem(run, JSON.stringify(state)));
  show();
});
form.querySelector("button").addEventListener("click", () => {
  const rows = flags.filter(labelOf).map((flag) => [flag.path, asText(labelOf(flag)), flag.checksum]);
  const lines = [["path", "label", "checksum"], ...rows].map((row) => `${row.map(quoted)}\r\n`);
  const file = new Blob(["\ufeff", ...lines], { type: "text/csv" });
  const link = { href: URL.createObjectURL(file), download: "review.csv" };
  Object.assign(document.createElement("a"), link).click();
});
show();

// A page that Back takes from the browser's cache still has what was last typed
// in its form, above the rows of the filter that it was loaded with.
addEventListener("pageshow", ({ persisted }) => persisted && document.querySelector(".filters")?.reset());

// A pasted id often has a space at its end, and would then match nothing.
document.querySelector(".filters")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) {
    if (value.trim() === "") formData.delete(name);
    else formData.set(name, value.trim());
  }
});

// The part of a page that is marked data-live is kept up to date. Idiomorph changes only
// what differs, so that focus, a selection and sideways scrolling stay as they are.
const region = document.querySelector("[data-live]");
const toggle = document.getElementById("live");
const label = document.getElementById("live-state");
const interval = 2000;
const patience = 5000;

// Returns the row that someone seems to be reading, if any.
function rowBeingRead() {
  const rows = [...region.querySelectorAll("[data-row]")];
  const inSight = rows.filter((row) => row.getBoundingClientRect().bottom > 0 && row.getBoundingClientRect().top < innerHeight);
  const selection = getSelection();
  const inUse = (row) => row.matches(":focus-within, :hover") || (!selection.isCollapsed && row.contains(selection.anchorNode));
  const scrolledInto = rows[0]?.getBoundingClientRect().top < 0;
  return inSight.find(inUse) ?? (scrolledInto ? inSight[0] : undefined);
}

// Brings the region up to date, and returns what the label should say.
async function refresh() {
  const reply = await signIn.fetch(location.href, AbortSignal.timeout(patience));
  if (reply.status === 401) location.reload();
  const next = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-live]");
  if (!next) return "Not connected";
  if (!toggle.checked) return "Paused";

  const row = rowBeingRead();
  if (row && !next.ownerDocument.getElementById(row.id)) return "Paused while you read";
  const top = row?.getBoundingClientRect().top;
  Idiomorph.morph(region, next);
  const pushed = row ? row.getBoundingClientRect().top - top : 0;
  if (pushed) {
    // The page may have to grow before it can scroll that far.
    document.body.style.minHeight = `${Math.ceil(scrollY + pushed + innerHeight)}px`;
    scrollBy(0, pushed);
  }
  return "Live";
}

function say(state) {
  if (label.textContent !== state) label.textContent = state; // or a screen reader would repeat it
  label.classList.toggle("stalled", toggle.checked && state !== "Live");
}

async function poll() {
  if (!toggle.checked) say("Paused");
  else if (!document.hidden) say(await refresh().catch(() => "Not connected"));
  setTimeout(poll, interval);
}

if (toggle) {
  toggle.addEventListener("change", () => say(toggle.checked ? "Live" : "Paused"));
  setTimeout(poll, interval);
}

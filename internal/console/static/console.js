// The forms' token arrives once, at sign-in. Unlike a cookie, localStorage is closed to the host's other ports.
if (location.hash.startsWith("#csrf=")) {
  localStorage.csrf = location.hash.slice("#csrf=".length);
  history.replaceState(null, "", location.pathname);
}
document.addEventListener("submit", ({ target: form }) => {
  if (form.elements.csrf) form.elements.csrf.value = localStorage.csrf;
});

// The part of a page that is marked data-live is kept up to date.
const toggle = document.getElementById("live");

async function refresh() {
  const region = document.querySelector("[data-live]");
  // Leave the page alone while someone is reading by keyboard or copying from it.
  const busy = () => region.contains(document.activeElement) || !getSelection().isCollapsed;
  if (!toggle.checked || document.hidden || busy()) return;
  const reply = await fetch(location.href);
  if (reply.status === 401) location.reload();
  const next = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("[data-live]");
  if (!next) throw new Error(reply.statusText);
  if (!busy() && !next.isEqualNode(region)) region.replaceWith(next);
}

async function poll() {
  const failed = await refresh().then(() => false, () => true);
  toggle.nextSibling.textContent = failed ? " Not connected" : " Live";
  setTimeout(poll, 2000);
}

if (toggle) {
  toggle.parentElement.hidden = false;
  setTimeout(poll, 2000);
}

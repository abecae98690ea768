// The part of a page that is marked data-live is kept up to date.
const toggle = document.getElementById("live");

async function refresh() {
  const region = document.querySelector("[data-live]");
  // Leave the page alone while someone is reading by keyboard or copying from it.
  const busy = () => region.contains(document.activeElement) || !getSelection().isCollapsed;
  if (!toggle.checked || document.hidden || busy()) return;
  const reply = await signIn.fetch(location.href);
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

// This script keeps the session's secret, and sends it to this site alone. The
// Go package's comment says why it is not in a cookie.
(() => {
  const { src, dataset } = document.currentScript;
  const home = new URL(".", src);
  const key = (name) => `hopguard ${home.pathname} ${name}`;

  function take(name) {
    const value = localStorage.getItem(key(name));
    localStorage.removeItem(key(name));
    return value;
  }

  // All tabs share localStorage. Each keeps a copy, so that it goes on working
  // if localStorage is cleared. With neither, the server gets "none".
  let secret = "none";
  function session() {
    secret = localStorage.getItem(key("session")) ?? sessionStorage.getItem(key("session")) ?? secret;
    sessionStorage.setItem(key("session"), secret);
    return secret;
  }

  // The page to come back to is forgotten once a one-time link would have expired.
  function rememberPage() {
    localStorage.setItem(key("page"), JSON.stringify({ url: location.href, until: Date.now() + 10 * 60_000 }));
  }
  function rememberedPage() {
    const page = JSON.parse(take("page"));
    return page?.until > Date.now() ? page.url : home;
  }

  // The request is synchronous so that its answer can be written into the
  // document while that is still being parsed. The browser then treats it as any
  // other page: its scripts run, and anchors, scrolling and Back work.
  function send(method, header, value) {
    const request = new XMLHttpRequest();
    request.open(method, location.href, false);
    request.setRequestHeader(header, value);
    request.send();
    return request;
  }

  // The steps that a loader can ask for.
  const steps = {
    // Show the page at this URL, or else the sign-in page.
    page() {
      const reply = send("GET", "Hopguard-Session", session());
      if (reply.status === 401) {
        rememberPage();
        addEventListener("storage", (event) => event.key === key("session") && location.reload());
      }
      document.write(reply.responseText);
    },
    // Go to the identity provider.
    start() {
      const reply = send("POST", "Hopguard-Attempt", "");
      if (reply.status !== 204) return document.write(reply.responseText);
      localStorage.setItem(key("attempt"), reply.getResponseHeader("Hopguard-Attempt"));
      location.replace(reply.getResponseHeader("Location"));
    },
    // Trade the code in the URL, a link's or a provider's, for a session.
    finish() {
      const reply = send("POST", "Hopguard-Attempt", take("attempt") ?? "");
      if (reply.status !== 204) return document.write(reply.responseText);
      localStorage.setItem(key("session"), reply.getResponseHeader("Hopguard-Session"));
      history.replaceState(null, "", rememberedPage());
      steps.page();
    },
  };

  if (!dataset.step) {
    // This is a real page, and not the loader.
    session();
    addEventListener("formdata", ({ target: form, formData }) => {
      if (form.getAttribute("method") !== "post") return;
      formData.set("hopguard_session", session());
      rememberPage(); // in case the session has ended
    }, true);
    window.signIn = { fetch: (url, signal) => fetch(url, { signal, mode: "same-origin", headers: { "Hopguard-Session": session() } }) };
  } else if (document.prerendering) {
    // The browser only guesses that this page will be opened, so a link must not be used up yet.
    document.addEventListener("prerenderingchange", () => location.reload());
  } else {
    try {
      steps[dataset.step]();
    } catch {
      document.write("This page could not be loaded. Allow it to store site data, and reload it.");
    }
  }
})();

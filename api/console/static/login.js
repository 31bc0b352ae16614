// The one-time link has its code after "#", which a browser sends to no server or proxy.

import "./console.js";

const redeem = document.getElementById("redeem");

document.addEventListener("done", (event) => {
  event.preventDefault();
  location.replace(document.getElementById("login").dataset.next);
});

function useLink() {
  const code = new URLSearchParams(location.hash.slice(1)).get("code");
  if (!code) return;
  history.replaceState(null, "", location.pathname + location.search);
  document.getElementById("by-code").open = true;
  redeem.elements.code.value = code;
  redeem.requestSubmit();
}

addEventListener("hashchange", useLink);
useLink();

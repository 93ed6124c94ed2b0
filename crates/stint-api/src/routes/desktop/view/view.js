// The live view. The fragment has the desktop's `key`, and may have `view-only`.
import RFB from "novnc";

/** The code with which live_view.py closes the socket. */
const WRONG_KEY = 4001;

const options = new URLSearchParams(location.hash.slice(1));
const screen = /** @type {HTMLElement} */ (document.getElementById("screen"));
const notice = /** @type {HTMLElement} */ (document.getElementById("notice"));

function connect() {
  notice.textContent = "Connecting…";
  const key = encodeURIComponent(options.get("key") ?? "");
  const socket = new WebSocket(`${location.origin.replace(/^http/, "ws")}/socket?key=${key}`);
  socket.addEventListener("close", ({ code }) => {
    if (code === WRONG_KEY) {
      notice.textContent = "This link is not for the desktop that is running. Get a new one.";
    } else {
      // Only a person reconnects: that wakes the sandbox, which someone may just have paused.
      notice.textContent = "Disconnected. Click or press a key to connect again.";
      offerToReconnect();
    }
  });
  const view = new RFB(screen, socket);
  view.scaleViewport = true;
  view.viewOnly = options.has("view-only");
  view.background = "transparent";
  view.addEventListener("connect", () => (notice.textContent = ""));
}

function offerToReconnect() {
  const offer = new AbortController();
  const accept = () => {
    offer.abort();
    connect();
  };
  addEventListener("click", accept, { signal: offer.signal });
  addEventListener("keydown", accept, { signal: offer.signal });
}

addEventListener("hashchange", () => location.reload());
connect();

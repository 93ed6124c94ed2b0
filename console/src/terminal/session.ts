// Loaded when a terminal is first opened, since xterm.js is as large as the rest of the console.

import { FitAddon } from "@xterm/addon-fit";
import { Terminal } from "@xterm/xterm";

import type { ErrorObject } from "../api/client";
import { adaptStyles } from "./strictStyles";

const FONT = '"JetBrains Mono", ui-monospace, monospace';
const FONT_SIZE = 13;
/** Well under the largest message that the server takes, so that a long paste passes. */
const INPUT_BYTES = 64 << 10;
/** A WebSocket cannot be slowed, so output that is this far ahead of the screen is dropped. */
const BACKLOG_BYTES = 8 << 20;

const THEME = {
  background: "#0f1215",
  foreground: "#dde2e8",
  cursor: "#3ecfbb",
  selectionBackground: "#3ecfbb40",
  red: "#f8847c",
  green: "#55d187",
  yellow: "#eeb44c",
  blue: "#82adf9",
  magenta: "#d79bf0",
  cyan: "#5cd3e0",
  brightBlack: "#77818f",
};

export type Ending =
  | { type: "exit"; exitCode: number | null }
  | { type: "error"; error: ErrorObject }
  | { type: "lost" };

export interface Options {
  /** The route's address, with a query. */
  address: string;
  onReady: () => void;
  onEnd: (ending: Ending) => void;
  /** The keyboard's way out, since the terminal takes Tab and Escape. */
  onLeave: () => void;
}

export async function loadFont(): Promise<void> {
  await document.fonts.load(`${FONT_SIZE}px ${FONT}`).catch(() => undefined);
}

/** Shows a shell in `screen`. Returns what hangs up and clears it. */
export function connect(screen: HTMLElement, { address, onReady, onEnd, onLeave }: Options): () => void {
  adaptStyles();
  const terminal = new Terminal({
    fontFamily: FONT,
    fontSize: FONT_SIZE,
    lineHeight: 1.2,
    scrollback: 5000,
    theme: THEME,
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(screen);
  fit.fit();
  terminal.focus();
  terminal.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === ".";
    if (leaves) onLeave();
    return !leaves;
  });
  const observer = new ResizeObserver(() => {
    if (screen.clientWidth > 0) fit.fit();
  });
  observer.observe(screen);

  const socket = new WebSocket(`${address.replace(/^http/, "ws")}&cols=${terminal.cols}&rows=${terminal.rows}`);
  socket.binaryType = "arraybuffer";
  const send = (message: string | Uint8Array) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(message);
  };
  const type = (bytes: Uint8Array) => {
    for (let at = 0; at < bytes.length; at += INPUT_BYTES) send(bytes.subarray(at, at + INPUT_BYTES));
  };
  const resize = () => send(JSON.stringify({ type: "resize", cols: terminal.cols, rows: terminal.rows }));
  terminal.onData((text) => type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => type(Uint8Array.from(text, (character) => character.charCodeAt(0))));
  terminal.onResize(resize);

  let ending: Ending = { type: "lost" };
  let backlog = 0;
  socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
    if (typeof data === "string") {
      const message = JSON.parse(data) as Ending | { type: "ready" };
      if (message.type !== "ready") {
        ending = message;
        return;
      }
      resize();
      onReady();
    } else if (backlog < BACKLOG_BYTES) {
      backlog += data.byteLength;
      terminal.write(new Uint8Array(data), () => (backlog -= data.byteLength));
    }
  };
  socket.onclose = () => onEnd(ending);

  return () => {
    socket.onclose = socket.onmessage = null;
    socket.close();
    observer.disconnect();
    terminal.dispose();
  };
}

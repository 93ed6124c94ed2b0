import "./styles/index.css";

import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";

import { cache } from "./api/queries";
import { csrfToken } from "./api/token";
import { followTheme } from "./lib/theme";
import { App } from "./shell/App";
import { watchForLinks } from "./shell/session";
import { Toasts } from "./ui/Toasts";

followTheme();
watchForLinks();
// Nothing that one person has read is left for the next.
csrfToken.subscribe(() => cache.clear());

const root = document.getElementById("root");
if (root) {
  createRoot(root).render(
    <QueryClientProvider client={cache}>
      <Router base="/console">
        <App />
      </Router>
      <Toasts />
    </QueryClientProvider>,
  );
}

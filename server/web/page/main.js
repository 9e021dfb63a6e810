// Chooses the view for the address, and keeps it up to date. A view is an element, a title and an `update`.

import { keepFresh, state } from "./api.js";
import { addCameraView, cameraView } from "./camera.js";
import { fill, h, redraw } from "./dom.js";
import { liveView } from "./live.js";
import { regionView } from "./region.js";
import { undoLast } from "./toast.js";

const TROUBLES = {
  device: (text) => `No frame is being answered. ${text}`,
  file: (text) => `The site file has a fault, so the site runs as it was before.\n${text}`,
  disk: () => "The disk is full, so corrections and pictures cannot be stored. Free some space.",
  mqtt: (text) => `The MQTT broker: ${text}.`,
  webhook: (text) => `The webhook: ${text}.`,
};
const main = document.querySelector("main");
let view;

function route() {
  try {
    return location.hash.split("/").slice(1).map(decodeURIComponent);
  } catch {
    return [];
  }
}

function open() {
  const [kind, ...names] = route();
  view = ({ add: addCameraView, camera: cameraView, region: regionView }[kind] ?? liveView)(...names);
  document.title = `${view.title} · bpre`;
  fill(main, view.element);
}

function update() {
  const troubles = state.lost
    ? ["bpre cannot be reached, so this is out of date. The page comes back by itself when bpre does."]
    : Object.entries(state.site.troubles).map(([part, text]) => TROUBLES[part](text));
  redraw(document.getElementById("troubles"), troubles, () => troubles.map((text) => h("p.notice", {}, text)));
  if (!state.site) return;
  document.body.classList.toggle("read-only", state.site.role === "read");
  if (!view) open();
  view.update?.();
}

addEventListener("hashchange", () => {
  view = null;
  update();
  scrollTo(0, 0);
  (main.querySelector("[data-first], [aria-current]") ?? main).focus({ preventScroll: true });
});

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input:not([type=checkbox]), select");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || event.repeat || state.site?.role !== "full") return;
  if (event.key.toLowerCase() === "u") return undoLast();
  const scope = event.target.closest("[data-keys]") ?? main.querySelector("[data-keys=first]");
  scope?.querySelector(`[data-key="${CSS.escape(event.key.toLowerCase())}"]`)?.click();
});

keepFresh(update);

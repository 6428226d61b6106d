// Keeps a page current by fetching it again. Everything also works without this script.
"use strict";

// A card never moves or changes under the pointer: a stale one is disabled in place, and a new
// one is appended.
function mergeCards(list, replacement) {
  const indexByKey = (parent) => new Map([...parent.children].map((card) => [card.dataset.key, card]));
  const [displayed, current] = [indexByKey(list), indexByKey(replacement)];
  for (const [key, card] of displayed) {
    const latest = current.get(key);
    card.classList.toggle("stale", !latest);
    card.querySelectorAll("button").forEach((button) => (button.disabled = !latest));
    const timestamp = card.querySelector(".timestamp");
    if (timestamp) timestamp.textContent = latest?.querySelector(".timestamp").textContent ?? "No longer waiting";
  }
  for (const [key, card] of current) if (!displayed.has(key)) list.append(card);
}

async function refreshPage() {
  const response = await fetch(location.href);
  if (!response.ok) throw new Error(response.status);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  document.title = page.title;
  for (const region of document.querySelectorAll("[data-live]")) {
    const replacement = page.getElementById(region.id);
    if (!replacement) continue;
    if (region.dataset.live === "cards") mergeCards(region, replacement);
    else if (region.dataset.version !== replacement.dataset.version) region.replaceWith(replacement);
  }
}

async function pollForUpdates() {
  const warning = document.getElementById("offline");
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, document.hidden ? 15000 : 1500));
    if (!document.querySelector("[data-live]")) return;
    await refreshPage().then(
      () => (warning.hidden = true),
      () => (warning.hidden = false),
    );
  }
}

// A second submission would be rejected, and its error would hide the first one's outcome.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.classList.contains("submitting")) return event.preventDefault();
  form.classList.add("submitting");
});
addEventListener("pageshow", () =>
  document.querySelectorAll(".submitting").forEach((form) => form.classList.remove("submitting")),
);
addEventListener("keydown", (event) => {
  const isSubmitKey = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (isSubmitKey && event.target.matches("[data-submit-on-enter]")) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
});
pollForUpdates();

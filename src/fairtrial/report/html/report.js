// The page reads without this. It opens what a link points into, keeps the files of a block in step, and plays
// recordings.
"use strict";

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  for (let node = target; node; node = node.parentElement) {
    if (node.tagName === "DETAILS") node.open = true;
  }
  target.scrollIntoView();
}

addEventListener("hashchange", () => reveal(location.hash));
reveal(location.hash);

addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link && link.getAttribute("href") === location.hash) reveal(location.hash);

  const summary = event.target.closest(".file > summary");
  if (!summary) return;
  const title = summary.firstElementChild.textContent;
  for (const other of summary.closest(".pair").querySelectorAll(".file > summary")) {
    if (other.closest(".trial") !== summary.closest(".trial") && other.firstElementChild.textContent === title) {
      other.parentElement.open = !summary.parentElement.open;
    }
  }
});

let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...document.querySelectorAll("details.fold:not([open])")];
  for (const fold of unfolded) fold.open = true;
});
addEventListener("afterprint", () => {
  for (const fold of unfolded) fold.open = false;
});

const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");
for (const cast of document.querySelectorAll(".cast")) {
  const [, live, data, button] = cast.children;
  const frames = JSON.parse(data.textContent), rows = [];
  if (frames.length < 2) continue;
  let next = 0, timer;
  const showNextFrame = () => {
    if (next && !cast.offsetParent) return void (timer = setTimeout(showNextFrame, 500));
    const [duration, changes] = frames[next++ % frames.length];
    live.textContent = Object.assign(rows, changes).join("\n") + "\n";
    timer = setTimeout(showNextFrame, duration);
  };
  const play = (on) => {
    clearTimeout(timer);
    button.textContent = on ? "Pause" : "Play";
    if (on) cast.classList.add("started"), showNextFrame();
  };
  button.hidden = false;
  button.onclick = () => play(button.textContent === "Play");
  play(!reducedMotion.matches);
}

// Runs once, with `element` as the results' box. The cards in it come and go, so the listeners
// are on the box.
const part = (event, selector) => event.target.closest("article")?.querySelector(selector);

// The divider stays put while a full-size picture scrolls under it.
function split(viewer, share = Number(viewer.dataset.share ?? 0.5)) {
  share = viewer.dataset.share = Math.min(Math.max(share, 0), 1);
  const view = viewer.querySelector(".window");
  const place = share * view.clientWidth;
  viewer.style.setProperty("--divider", `${place}px`);
  viewer.style.setProperty("--cut", `${place + view.scrollLeft}px`);
  viewer.querySelector(".divider").setAttribute("aria-valuenow", Math.round(100 * share));
}

function follow(event) {
  const view = part(event, ".window");
  split(view.parentNode, (event.clientX - view.getBoundingClientRect().left) / view.clientWidth);
}

function listen(type, selector, handler) {
  // Capturing, since scrolling and media events do not bubble.
  element.addEventListener(type, (event) => event.target.matches(selector) && handler(event), true);
}

listen("pointerdown", ".divider", (event) => event.target.setPointerCapture(event.pointerId));
listen("pointermove", ".divider", (event) => event.buttons && follow(event));
listen("click", ".pair > *", follow);
listen("keydown", ".divider", (event) => {
  const step = { ArrowLeft: -0.05, ArrowRight: 0.05 }[event.key];
  const viewer = event.target.parentNode;
  if (step) split(viewer, Number(viewer.dataset.share ?? 0.5) + step);
});
listen("scroll", ".window", (event) => split(event.target.parentNode));
listen("change", ".full-size", (event) => {
  const view = part(event, ".window");
  view.parentNode.classList.toggle("full", event.target.checked);
  view.scrollTo((view.scrollWidth - view.clientWidth) / 2, (view.scrollHeight - view.clientHeight) / 2);
  split(view.parentNode);
});
addEventListener("resize", () => element.querySelectorAll(".viewer").forEach((each) => split(each)));

// The restored video leads, and the original follows it.
const videos = (event) => event.target.closest("article").querySelectorAll("video");
listen("click", ".play", (event) => {
  const [lead, other] = videos(event);
  const action = lead.paused ? "play" : "pause";
  lead[action]();
  other[action]();
});
listen("input", ".time", (event) => {
  const [lead, other] = videos(event);
  lead.currentTime = other.currentTime = event.target.value * (lead.duration || 0);
});
for (const type of ["play", "pause", "timeupdate"]) {
  listen(type, "video:first-child", (event) => {
    const [lead, other] = videos(event);
    part(event, ".play").textContent = lead.paused ? "Play" : "Pause";
    part(event, ".time").value = lead.currentTime / lead.duration;
    const slack = lead.paused ? 0 : 0.08;
    if (Math.abs(other.currentTime - lead.currentTime) > slack) other.currentTime = lead.currentTime;
  });
}
// A browser that lacks the codec either fails, or would play the sound alone.
listen("loadedmetadata", "video", (event) => event.target.videoWidth || cannotPlay(event));
listen("error", "video", cannotPlay);
function cannotPlay(event) {
  part(event, ".play").textContent = "Download it to play it";
  part(event, ".play").disabled = part(event, ".time").disabled = true;
}

// Gradio reports that the strength's slider is let go only for a pointer.
addEventListener("keyup", (event) => {
  if (event.target.matches("#strength [type=range]")) event.target.dispatchEvent(new PointerEvent("pointerup", { bubbles: true }));
});

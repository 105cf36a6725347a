
// A grid is one stop for Tab; the arrow keys move within it.
function prepareGrids() {
  for (const grid of document.querySelectorAll(".grid")) {
    grid.querySelectorAll("a").forEach((cell, n) => (cell.tabIndex = n === 0 ? 0 : -1));
  }
}

document.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] }[event.key];
  const from = event.target.closest(".grid td");
  if (!step || !from || event.altKey || event.metaKey) return;
  event.preventDefault();
  const { rows } = from.closest("table");
  let [row, column] = [from.parentElement.rowIndex, from.cellIndex];
  for (let cell; (cell = rows[(row += step[0])]?.cells[(column += step[1])]); ) {
    const link = cell.querySelector("a");
    if (link) return link.focus();
  }
});

// Draws the page afresh, and leaves the reader's place, focus and selection alone.
async function refresh() {
  const response = await fetch(location.origin + location.pathname + location.search);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.querySelector("main")) throw new Error(response.statusText);
  if (!getSelection().isCollapsed || document.querySelector("dialog[open], main [data-post]:active, a:active")) return;
  const controls = () => [...document.querySelectorAll("nav a, main :is(a, button, pre)")];
  const scrollers = () => [...document.querySelectorAll("nav, .scroll, pre")];
  const focused = controls().indexOf(document.activeElement);
  const scrolled = scrollers().map((scroller) => [scroller.scrollLeft, scroller.scrollTop]);
  document.title = fresh.title;
  for (const part of ["nav", "main"]) {
    document.querySelector(part).replaceChildren(...fresh.querySelector(part).childNodes);
  }
  prepareGrids();
  scrollers().forEach((scroller, n) => scroller.scrollTo(...(scrolled[n] ?? [0, 0])));
  controls()[focused]?.focus({ preventScroll: true });
}

// A page that has lost its daemon says so, since it would else stay green for ever.
async function keepFresh(interval) {
  const connection = document.getElementById("connection");
  const host = connection.textContent;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, interval));
    if (document.hidden) continue;
    const lost = await refresh().then(() => false, () => true);
    const words = lost ? "The daemon does not answer" : host;
    document.body.classList.toggle("stale", lost);
    if (connection.textContent !== words) connection.textContent = words;
  }
}

// Asks before each change. The token is remembered for this tab only.
document.addEventListener("click", (event) => {
  const button = event.target.closest("[data-post]");
  if (!button) return;
  const { post, then, about, ...body } = button.dataset;
  const dialog = document.querySelector("dialog");
  const [title, input, alert] = dialog.querySelectorAll("h2, input, [role=alert]");
  title.textContent = `${button.textContent} ${about ?? ""}`.trim() + "?";
  input.value = sessionStorage.getItem("token") ?? "";
  alert.hidden = true;
  dialog.onsubmit = async (submit) => {
    if (submit.submitter.value === "no") return;
    submit.preventDefault();
    try {
      const headers = { Authorization: `Bearer ${input.value}` };
      const response = await fetch(location.origin + post, { method: "POST", headers, body: JSON.stringify(body) });
      if (response.status === 401) throw new Error("That is not the token.");
      if (!response.ok) throw new Error((await response.json()).error);
      sessionStorage.setItem("token", input.value);
      location.assign(then ?? location.href);
    } catch (error) {
      alert.textContent = error.message;
      alert.hidden = false;
    }
  };
  dialog.showModal();
});

prepareGrids();
document.querySelectorAll("main[data-refresh]").forEach((main) => keepFresh(Number(main.dataset.refresh)));

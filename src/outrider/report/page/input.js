// Mouse, touch and keyboard.

const hint = byId("detail").textContent;

function tell(text) {
  text ||= picked.chosen && describe(picked.chosen);
  byId("detail").textContent = text || hint;
  byId("detail").classList.toggle("chosen", Boolean(text));
  redraw();
}

function choose(span) {
  picked.chosen = span;
  tell();
  if (!span) return;
  const { row, at } = span, scroll = byId("scroll"), length = view.to - view.from;
  if (row.ends[at] < view.from || row.starts[at] > view.to) show(row.starts[at] - length / 2, length);
  const lowest = row.top + row.height + PAD - scroll.clientHeight;
  scroll.scrollTop = clamp(scroll.scrollTop, lowest, row.top - AXIS - PAD);
}

function step(down, along) {
  if (!picked.chosen) return choose(nearest(rows[0], view.from));
  const { row, at } = picked.chosen;
  if (along) return choose({ row, at: clamp(at + along, 0, row.starts.length - 1) });
  const middle = (Math.max(row.starts[at], view.from) + Math.min(row.ends[at], view.to)) / 2;
  choose(nearest(rows[clamp(row.index + down, 0, rows.length - 1)], middle));
}

function zoomToChosen() {
  if (!picked.chosen) return;
  const { row, at } = picked.chosen;
  const length = row.ends[at] - row.starts[at] || (view.to - view.from) / 10;
  show(row.starts[at] - length * 0.05, length * 1.1);
}

// Choose the longest span of those that the search found.
function chooseMatch() {
  let best = null, longest = -1;
  for (const row of rows) {
    row.starts.forEach((start, at) => {
      if (!picked.matches?.[row.flat[4 * at + 2]] || row.ends[at] - start <= longest) return;
      [best, longest] = [{ row, at }, row.ends[at] - start];
    });
  }
  choose(best);
  if (best) byId("spans").focus();
  else tell("No phase has that in its name.");
}

const zoomBy = (factor) => () => {
  const start = picked.chosen?.row.starts[picked.chosen.at];
  zoom(factor, view.from <= start && start <= view.to ? start : undefined);
};
const showAll = () => show(0, data.length);
const KEYS = {
  arrowleft: () => step(0, -1),
  arrowright: () => step(0, 1),
  arrowup: () => step(-1, 0),
  arrowdown: () => step(1, 0),
  enter: zoomToChosen,
  escape: () => choose(null),
  "+": zoomBy(0.5), "=": zoomBy(0.5), w: zoomBy(0.5),
  "-": zoomBy(2), s: zoomBy(2),
  a: () => pan(-0.2),
  d: () => pan(0.2),
  0: showAll,
};

byId("spans").onkeydown = (event) => {
  const action = KEYS[event.key.toLowerCase()];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  action();
};

function listen(canvas, plot) {
  let held = null;
  canvas.onpointerdown = (event) => {
    held = { x: event.clientX, from: view.from, moved: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (held) {
      const length = view.to - view.from, moved = event.clientX - held.x;
      held.moved ||= Math.abs(moved) > 3;
      return show(held.from - (moved / view.width) * length, length);
    }
    view.cursor = clamp(toTime(event.offsetX), view.from, view.to);
    picked.hovered = plot ? null : spanAt(event.offsetX, event.offsetY);
    tell(plot ? readings(plot, view.cursor) : picked.hovered && describe(picked.hovered));
  };
  canvas.onpointerup = (event) => {
    if (held && !held.moved && !plot) choose(spanAt(event.offsetX, event.offsetY));
    held = null;
  };
  canvas.onpointerleave = canvas.onpointercancel = () => {
    held = picked.hovered = view.cursor = null;
    tell();
  };
  canvas.ondblclick = zoomToChosen;
  canvas.onwheel = (event) => {
    if (event.ctrlKey || event.metaKey) {
      zoom(Math.exp(clamp(event.deltaY, -50, 50) / 100), toTime(event.offsetX));
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / view.width);
    else return;
    event.preventDefault();
  };
}

listen(byId("spans"));
for (const plot of data.plots) listen(plot.canvas, plot);
byId("zoom-in").onclick = zoomBy(0.5);
byId("zoom-out").onclick = zoomBy(2);
byId("zoom-all").onclick = showAll;
byId("scroll").onscroll = redraw;
byId("find").oninput = ({ target }) => {
  const wanted = target.value.trim().toLowerCase();
  picked.matches = wanted ? data.kinds.map(([name]) => name.toLowerCase().includes(wanted)) : null;
  redraw();
};
byId("find").onkeydown = (event) => {
  if (event.key === "Enter") chooseMatch();
};

function recolour() {
  readColours();
  paint();
}
byId("theme").onclick = () => {
  document.documentElement.style.colorScheme = colours.dark ? "light" : "dark";
  recolour();
};
matchMedia("(prefers-color-scheme: dark)").onchange = recolour;
new ResizeObserver(redraw).observe(byId("scroll"));
recolour();

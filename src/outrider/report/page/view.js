// What the timeline and the plots share: the stretch of time in view, the colours and the axis.
"use strict";

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const view = { from: 0, to: data.length, left: 0, width: 1, cursor: null };
const painters = [];
const FONT = "12px system-ui, sans-serif";
// Eight hues at four levels of lightness: fills and lines, on light and on dark.
const palette = (codes) => codes.split(" ").map((code) => `#${code}`);
const PALE = palette("a6cdff eac586 91debc d8bcfa fdb89a 80dbeb bdd594 c3c9e6");
const DEEP = palette("385b8f 765406 0c6b4d 674c85 86482a 006878 4f6422 50587a");
const STRONG = palette("4780d2 ab7400 00996b 9468c2 c26030 0095ae 6d8e1c b95a93");
const BRIGHT = palette("7cb2ff dca744 4fcb9c c49bf3 f59569 0ec7de 9ebf5f eb8ec4");
const MARGIN = 12;
let colours;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const toX = (time) => view.left + ((time - view.from) / (view.to - view.from)) * view.width;
const toTime = (x) => view.from + ((x - view.left) / view.width) * (view.to - view.from);

function readColours() {
  const probe = document.body.appendChild(document.createElement("i"));
  colours = {};
  for (const name of ["card", "rule", "text", "muted", "red", "amber"]) {
    probe.style.color = `var(--${name})`;
    colours[name] = getComputedStyle(probe).color;
  }
  probe.remove();
  colours.dark = parseInt(colours.card.slice(4)) < 128;
  [colours.fills, colours.lines] = colours.dark ? [DEEP, BRIGHT] : [PALE, STRONG];
}

// Microseconds, with as many digits as tell two times `step` apart.
function spell(time, step = time < 6e8 ? Math.min(time / 100, 1e5) : time / 100) {
  if (time < 0) return `-${spell(-time, Math.abs(step))}`;
  if (time === 0) return "0";
  const digits = (unit) => clamp(Math.ceil(-Math.log10(step / unit) - 1e-9), 0, 6);
  if (time < 1e3) return `${Math.round(time)}µs`;
  if (time < 1e6) return `${+(time / 1e3).toFixed(digits(1e3))}ms`;
  if (time < 6e8 && step < 6e7) return `${+(time / 1e6).toFixed(digits(1e6))}s`;
  const seconds = +(time / 1e6).toFixed(digits(1e6));
  const parts = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60];
  if (step < 6e7) parts.push(+(seconds % 60).toFixed(digits(1e6)));
  return parts.map((part, at) => (part ? part + "hms"[at] : "")).filter(Boolean).join(" ");
}

function ticks() {
  const least = Math.max((view.to - view.from) * (90 / view.width), 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const round = [1, 2, 5, 10].map((factor) => factor * power);
  const clock = [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400];
  const steps = least > 1e7 ? [...clock.map((seconds) => seconds * 1e6), ...round] : round;
  const step = steps.find((candidate) => candidate >= least);
  const times = [];
  for (let n = Math.ceil(view.from / step); n * step <= view.to; n++) times.push(n * step);
  return { step, times };
}

// The index of the first of some rising values that is at least `value`.
function search(values, value, low = 0) {
  let high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

// Clear a canvas, at the screen's own resolution, and rule it.
function surface(canvas, height) {
  const width = view.left + view.width + MARGIN;
  const pixels = [width, height].map((size) => Math.round(size * devicePixelRatio));
  if (canvas.width !== pixels[0] || canvas.height !== pixels[1]) {
    [canvas.width, canvas.height] = pixels;
    Object.assign(canvas.style, { width: `${width}px`, height: `${height}px` });
  }
  const pen = canvas.getContext("2d");
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, width, height);
  Object.assign(pen, { font: FONT, textBaseline: "middle", fillStyle: colours.rule });
  for (const time of ticks().times) pen.fillRect(Math.round(toX(time)), 0, 1, height);
  return pen;
}

// Write text, shortened to fit.
function write(pen, text, x, y, room) {
  const width = pen.measureText(text).width;
  const fits = Math.floor((text.length * room) / width) - 2;
  if (width <= room) pen.fillText(text, x, y);
  else if (fits > 2) pen.fillText(`${text.slice(0, fits)}…`, x, y, room);
}

function show(from, length) {
  length = clamp(length, Math.min(10, data.length), data.length);
  view.from = clamp(from, 0, data.length - length);
  view.to = view.from + length;
  redraw();
}

function zoom(factor, around = (view.from + view.to) / 2) {
  factor = Math.max(factor, 10 / (view.to - view.from));
  show(around - (around - view.from) * factor, (view.to - view.from) * factor);
}

function pan(share) {
  show(view.from + share * (view.to - view.from), view.to - view.from);
}

function paint() {
  const width = byId("scroll").clientWidth;
  view.left = Math.min(140, Math.round(width / 4));
  view.width = Math.max(width - view.left - MARGIN, 1);
  for (const painter of painters) painter();
  const step = (view.to - view.from) / 500;
  byId("range").textContent = `${spell(view.from, step)} to ${spell(view.to, step)}`;
}

let frame = 0;
function redraw() {
  cancelAnimationFrame(frame);
  frame = requestAnimationFrame(paint);
}

// The spans. A frame costs what its pixels do, however many spans lie behind them.

const AXIS = 26, ROW = 19, PAD = 6;
const CROWD = 12; // With more lanes than this, a process is drawn one thin line a lane.
const CROWD_HEIGHT = 300;
const REMARKS = { open: "never ended", raised: "ended in an exception", wait: "only waited" };
const rows = [];
const picked = { chosen: null, hovered: null, matches: null };

function unpack(flat, group, top, height) {
  const count = flat.length / 4;
  const starts = new Float64Array(count), ends = new Float64Array(count);
  for (let at = 0, start = 0; at < count; at++) {
    starts[at] = start += flat[4 * at];
    ends[at] = start + flat[4 * at + 1];
  }
  return { flat, starts, ends, group, top, height, index: rows.length };
}

let fullHeight = AXIS;
for (const group of data.groups) {
  const thin = group.lanes.length > CROWD && Math.min(CROWD_HEIGHT / group.lanes.length, 8);
  group.top = fullHeight;
  fullHeight += PAD;
  for (const lane of group.lanes) {
    lane.forEach((flat, depth) => {
      rows.push(unpack(flat, group, fullHeight + (thin ? 0 : depth * ROW), thin || ROW));
    });
    fullHeight += thin || lane.length * ROW;
  }
  group.bottom = fullHeight = Math.ceil(fullHeight + PAD);
}
byId("tall").style.height = `${fullHeight}px`;

function hatching(pen, colour) {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 });
  const brush = tile.getContext("2d");
  brush.fillStyle = colours.card;
  brush.fillRect(0, 0, 6, 6);
  Object.assign(brush, { fillStyle: colour, strokeStyle: colour, globalAlpha: 0.18 });
  brush.fillRect(0, 0, 6, 6);
  brush.globalAlpha = 0.3;
  brush.stroke(new Path2D("M-1 7L7 -1M-1 1L1 -1M5 7L7 5"));
  return pen.createPattern(tile, "repeat");
}

function drawRow(pen, row, y) {
  const { flat, starts, ends } = row;
  const height = row.height > 3 ? row.height - 1 : Math.max(row.height, 1);
  const right = view.left + view.width, grain = row.height === ROW ? 1 : 16;
  let painted = null; // Changing the pen costs more than drawing with it.
  for (let at = search(ends, view.from); starts[at] <= view.to; ) {
    const number = flat[4 * at + 2];
    const [name, family, kind] = data.kinds[number];
    const x = Math.max(toX(starts[at]), view.left);
    const width = Math.min(toX(ends[at]), right) - x;
    // Spans finer than the grain are drawn as one, in the colour of the first.
    const next = width >= grain ? at + 1 : search(ends, toTime(x + grain), at + 1);
    const joined = Math.min(toX(ends[next - 1]), right) - x;
    const drawn = width > 3 && row.height === ROW ? width - 1 : Math.max(joined, 1);
    const fill = colours.kinds[kind] ?? colours.fills[family % PALE.length];
    if (picked.matches) pen.globalAlpha = picked.matches[number] ? 1 : 0.2;
    if (fill !== painted) pen.fillStyle = painted = fill;
    pen.fillRect(x, y, drawn, height);
    if (kind === "open" || kind === "raised") {
      pen.fillStyle = painted = colours.red;
      pen.fillRect(x + Math.max(drawn - 2, 0), y, 2, height);
    }
    if (width > 34 && row.height === ROW) {
      pen.fillStyle = painted = colours.text;
      const timed = `${name}  ${spell(ends[at] - starts[at])}`;
      write(pen, width > timed.length * 7 ? timed : name, x + 5, y + ROW / 2, width - 10);
    }
    at = next;
  }
  pen.globalAlpha = 1;
}

function drawSpans() {
  const scrolled = byId("scroll").scrollTop, height = byId("scroll").clientHeight;
  const pen = surface(byId("spans"), height);
  const grey = hatching(pen, colours.muted), red = hatching(pen, colours.red);
  const gap = hatching(pen, colours.amber);
  colours.kinds = { wait: grey, silence: grey, gap, open: red, raised: red, life: colours.rule };
  colours.kinds.mark = colours.muted;
  let line = -1, lane = null;
  for (const row of rows) {
    const y = row.top - scrolled;
    if (y + row.height < AXIS || y > height) continue;
    if (row.top !== lane && Math.floor(y) === line) continue; // That line of pixels is drawn.
    [line, lane] = [Math.floor(y), row.top];
    drawRow(pen, row, line);
  }
  for (const group of data.groups) {
    const top = group.top - scrolled, bottom = group.bottom - scrolled;
    if (bottom < AXIS || top > height) continue;
    pen.fillStyle = colours.rule;
    pen.fillRect(0, top, view.left + view.width + MARGIN, 1);
    pen.fillStyle = colours.text;
    const y = Math.min(Math.max(top, AXIS) + PAD + ROW / 2, bottom - PAD - ROW / 2);
    write(pen, group.name, MARGIN, y, view.left - MARGIN - 6);
  }
  for (const { row, at } of [picked.hovered, picked.chosen].filter(Boolean)) {
    const x = Math.max(toX(row.starts[at]), view.left);
    const end = Math.min(toX(row.ends[at]), view.left + view.width);
    Object.assign(pen, { strokeStyle: colours.text, lineWidth: 1.5 });
    if (end >= x) pen.strokeRect(x, row.top - scrolled, end - x + 0.5, Math.max(row.height - 1, 1));
  }
  pen.fillStyle = colours.card;
  pen.fillRect(0, 0, view.left + view.width + MARGIN, AXIS);
  pen.fillStyle = colours.muted;
  const { step, times } = ticks();
  for (const time of times) {
    const label = spell(time, step), half = pen.measureText(label).width / 2;
    pen.fillText(label, Math.min(toX(time), view.left + view.width + 8 - half) - half, AXIS / 2);
  }
}
painters.push(drawSpans);

function nearest(row, time) {
  const at = Math.min(search(row.ends, time), row.ends.length - 1);
  const earlier = at > 0 && time - row.ends[at - 1] < row.starts[at] - time;
  return { row, at: earlier ? at - 1 : at };
}

function spanAt(x, y) {
  const down = y + byId("scroll").scrollTop;
  if (y < AXIS || x < view.left) return null;
  const under = rows.filter((row) => row.top <= down && down < row.top + row.height);
  const near = ({ row, at }) => toX(row.starts[at]) - 3 <= x && x <= toX(row.ends[at]) + 3;
  return under.map((row) => nearest(row, toTime(x))).findLast(near) ?? null;
}

function describe({ row, at }) {
  const [name, , kind] = data.kinds[row.flat[4 * at + 2]];
  const start = row.starts[at], length = row.ends[at] - start;
  const when = spell(start, Math.max(length / 10, 1));
  const time = length ? `${spell(length)}, from ${when}` : `at ${when}`;
  const parts = [name, time, row.group.name, REMARKS[kind], data.notes[row.flat[4 * at + 3]]];
  return parts.filter(Boolean).join("  ·  ");
}

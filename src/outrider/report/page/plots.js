// CPU and memory, a line for each process, on the timeline's own axis.

const PLOT = 76, INSET = 10;

function amount(value, unit) {
  if (unit === "%") return `${Math.round(value)}%`;
  return value < 2 ** 30 ? `${Math.round(value / 2 ** 20)} MiB` : `${(value / 2 ** 30).toFixed(1)} GiB`;
}

function drawLine(pen, { times, values }, toY) {
  const last = Math.min(search(times, view.to), times.length - 1);
  let column = null, peak = 0;
  pen.beginPath();
  for (let at = Math.max(search(times, view.from) - 1, 0); at <= last; at++) {
    const x = Math.round(toX(times[at]));
    if (x === column && values[at] <= peak) continue;
    [column, peak] = [x, values[at]];
    pen.lineTo(x, toY(peak));
    if (times.length === 1) pen.arc(x, toY(peak), 1.5, 0, 7);
  }
  pen.stroke();
}

function drawPlot(plot) {
  const pen = surface(plot.canvas, PLOT);
  pen.fillStyle = colours.text;
  pen.fillText(plot.title, MARGIN, 18);
  pen.fillStyle = colours.muted;
  write(pen, `peak ${amount(plot.peak, plot.unit)}`, MARGIN, 36, view.left - MARGIN);
  pen.save();
  pen.clip(new Path2D(`M${view.left} 0h${view.width}v${PLOT}h-${view.width}z`));
  if (view.cursor !== null) pen.fillRect(Math.round(toX(view.cursor)), 0, 1, PLOT);
  const toY = (value) => PLOT - INSET - (value / Math.max(plot.peak, plot.unit === "%" ? 100 : 1)) * (PLOT - 2 * INSET);
  Object.assign(pen, { lineWidth: 1.5, lineJoin: "round" });
  for (const line of plot.lines) {
    pen.strokeStyle = colours.lines[processes.indexOf(line.name) % PALE.length];
    drawLine(pen, line, toY);
  }
  pen.restore();
}

// The highest values at one time.
function readings(plot, time) {
  const alive = plot.lines.filter(({ times }) => times[0] <= time && time <= times.at(-1));
  const values = alive.map(({ name, times, values }) => [name, values[search(times, time)]]);
  const listed = values.sort((a, b) => b[1] - a[1]).slice(0, 8);
  const texts = listed.map(([name, value]) => `${name} ${amount(value, plot.unit)}`);
  return [`${plot.title} at ${spell(Math.round(time))}`, ...texts].join("  ·  ");
}

const processes = [...new Set(data.plots.flatMap((plot) => plot.lines.map((line) => line.name)))];
for (const plot of data.plots) {
  const highest = (values) => values.reduce((a, b) => Math.max(a, b), 0);
  plot.peak = highest(plot.lines.map((line) => highest(line.values)));
  plot.canvas = byId("plots").appendChild(document.createElement("canvas"));
  plot.canvas.role = "img";
  plot.canvas.ariaLabel = `${plot.title} of each process: at most ${amount(plot.peak, plot.unit)}`;
  painters.push(() => drawPlot(plot));
}
if (data.plots.length && processes.length <= PALE.length) {
  const legend = Object.assign(document.createElement("p"), { id: "legend" });
  for (const [at, name] of processes.entries()) {
    const entry = legend.appendChild(document.createElement("span"));
    entry.textContent = name;
    painters.push(() => entry.style.setProperty("--line", colours.lines[at]));
  }
  byId("plots").append(legend);
}

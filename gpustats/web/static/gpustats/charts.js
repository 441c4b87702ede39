// Draws each [data-chart] element from its JSON, which web/charts.py writes.
const timeZone = document.documentElement.dataset.timeZone;
const clock = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "short" });
const dayName = new Intl.DateTimeFormat("en", { timeZone, month: "short", day: "numeric" });
const drawn = new Map();
const resizes = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const plot = drawn.get(target)?.plot;
    if (plot && plot.width !== target.clientWidth) plot.setSize({ width: target.clientWidth, height: plot.height });
  }
});

export function drawAll(again = false) {
  for (const [element, { plot, json }] of drawn) {
    if (again || !element.isConnected || element.dataset.chart !== json) {
      element.style.minHeight = `${element.offsetHeight}px`; // or the page would shrink, and lose its scroll position
      plot.destroy();
      drawn.delete(element);
      resizes.unobserve(element);
    }
  }
  for (const element of document.querySelectorAll("[data-chart]")) {
    if (drawn.has(element)) continue;
    const spec = JSON.parse(element.dataset.chart);
    const [options, data] = { lines, stack, heat }[spec.kind](spec);
    drawn.set(element, { json: element.dataset.chart, plot: new uPlot({ ...options, width: element.clientWidth }, data, element) });
    resizes.observe(element);
    requestAnimationFrame(() => element.style.removeProperty("min-height"));
  }
}

// A canvas needs the colour that a CSS variable comes to in the current theme.
function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const value = getComputedStyle(probe).color;
  probe.remove();
  return value;
}

function hatching() {
  const tile = Object.assign(document.createElement("canvas"), { width: 6, height: 6 }).getContext("2d");
  tile.strokeStyle = colour("unmeasured");
  tile.moveTo(0, 6);
  tile.lineTo(6, 0);
  tile.stroke();
  return tile.createPattern(tile.canvas, "repeat");
}

const withUnit = (value, unit) => (value == null ? "–" : `${value.toLocaleString("en", { maximumFractionDigits: 1 })}${unit === "%" ? "" : " "}${unit}`);

function frame(height, { timeAxis = {}, valueAxis = {} } = {}) {
  const axis = { stroke: colour("muted"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const day = "{MMM} {D}";
  const formats = [
    [86400, day, null, null, null, null, null, null, 1],
    [1, "{HH}:{mm}", null, null, `\n${day}`, null, null, null, 1],
  ];
  const incrs = [60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, ...[1, 2, 4, 7, 15, 30, 90, 365].map((days) => days * 86400)];
  return {
    height,
    tzDate: (seconds) => uPlot.tzDate(new Date(seconds * 1000), timeZone),
    cursor: { y: false, points: { show: false }, drag: { x: false }, sync: { key: "time", setSeries: false } },
    axes: [
      { ...axis, size: 38, space: 64, incrs, values: formats, grid: { show: false }, ...timeAxis },
      { ...axis, size: 44, grid: { stroke: colour("line"), width: 1 }, ...valueAxis },
    ],
    padding: [8, 22, 0, 0],
  };
}

const timeSeries = { label: "Time", value: (_, seconds) => (seconds == null ? "–" : clock.format(seconds * 1000)) };
const fromZero = (unit) => ({ range: (_, __, most) => [0, unit === "%" ? 100 : most * 1.08 || 1] });

function lines(spec) {
  const series = spec.series.map((line, index) => {
    const stroke = colour(line.colour || `series-${index % 8}`);
    const alone = line.values.flatMap((value, at, all) => (value != null && all[at - 1] == null && all[at + 1] == null ? [at] : []));
    const points = { show: false, filter: () => alone, size: 4, fill: stroke };
    return { label: line.label, stroke, width: 1.4, points, value: (_, value) => withUnit(value, spec.unit.replace(" per node", "").replace("per node", "")) };
  });
  const [first, last] = [spec.times[0], spec.times.at(-1)];
  const scales = { x: { range: [first, last + (spec.step ?? 60)] }, y: fromZero(spec.unit) };
  const legend = { markers: { width: 0, fill: (plot, index) => plot.series[index].stroke(plot, index) } };
  return [{ ...frame(170), scales, legend, series: [timeSeries, ...series] }, [spec.times, ...spec.series.map((line) => line.values)]];
}

// `times` are the edges of the buckets, so there is one more of them than there are values.
function stack(spec) {
  const bucketAt = (plot) => Math.max(0, spec.times.findLastIndex((edge, at) => at < spec.times.length - 1 && edge <= plot.posToVal(plot.cursor.left, "x")));
  const fills = spec.series.map((layer) => (layer.colour === "unmeasured" ? hatching() : colour(layer.colour)));
  const totals = spec.times.map((_, at) => spec.series.reduce((sum, layer) => sum + (layer.values[at] ?? 0), 0));
  const draw = (plot) => {
    for (let at = 0; at < spec.times.length - 1; at++) {
      const [left, right] = [at, at + 1].map((edge) => Math.round(plot.valToPos(spec.times[edge], "x", true)));
      const gap = spec.bars ? Math.floor((right - left) / 6) : 0;
      let sum = 0;
      spec.series.forEach((layer, index) => {
        const [bottom, top] = [sum, (sum += layer.values[at])].map((value) => Math.round(plot.valToPos(value, "y", true)));
        plot.ctx.fillStyle = fills[index];
        plot.ctx.fillRect(left + gap, top, right - left - 2 * gap, bottom - top);
      });
    }
  };
  // A day's label goes under the middle of its bar.
  const middles = spec.times.slice(1).map((end, at) => (spec.times[at] + end) / 2);
  const splits = (plot) => middles.filter((_, at) => at % Math.ceil((middles.length * 72) / plot.width) === 0);
  const values = (_, moments) => moments.map((moment) => dayName.format(moment * 1000));
  const options = frame(260, { timeAxis: spec.bars ? { splits, values, space: 0.01 } : {} });
  options.cursor.dataIdx = bucketAt;
  const series = spec.series.map((layer) => ({ label: layer.label, paths: () => null, points: { show: false }, value: (_, value) => withUnit(value, spec.unit) }));
  const legend = { markers: { width: 0, fill: (_, index) => colour(spec.series[index - 1].colour) } };
  const scales = { y: { range: [0, Math.max(...totals) * 1.03 || 1] } };
  return [{ ...options, scales, legend, hooks: { draw: [draw] }, series: [timeSeries, ...series] }, [spec.times, ...spec.series.map((layer) => [...layer.values, null])]];
}

function heat(spec) {
  const rows = spec.series.length;
  const rowHeight = Math.max(3, Math.min(24, Math.floor(420 / rows)));
  const fills = [0, 1, 2, 3, 4].map((level) => colour(`level-${level}`));
  const [unknown, divider] = [hatching(), colour("card")];
  const gapFills = { waiting: colour("waiting"), free: colour("free") };
  const gapAt = (device, at) => {
    const middle = spec.times[at] + spec.step / 2;
    // The first and the last bucket may lie mostly outside the job.
    const margin = at === 0 || at === spec.times.length - 1 ? spec.step : 0;
    return device.gaps.find((gap) => gap.start - margin <= middle && middle < gap.end + margin);
  };
  const fillAt = (device, at) => {
    const value = device.values[at];
    if (value == null) return gapFills[gapAt(device, at)?.colour] ?? unknown;
    return fills[spec.levels.filter((step) => value >= step).length];
  };
  const textAt = (device, at) => {
    const value = device.values[at];
    if (value == null) return gapAt(device, at)?.label ?? "unmeasured";
    return withUnit(value, "%");
  };
  const nodeOf = (row) => spec.series[row]?.label.replace(/:[^:]*$/, "");
  const nodeStarts = [...spec.series.keys()].filter((row) => nodeOf(row) !== nodeOf(row - 1));
  // Thin rows are labelled by node, and no closer together than the text is high.
  let lastLabel = -Infinity;
  const labelled = rowHeight >= 12 ? [...spec.series.keys()] : nodeStarts.filter((row) => (row - lastLabel) * rowHeight >= 13 && (lastLabel = row) >= 0);
  const label = (row) => (rowHeight >= 12 ? spec.series[row].label : nodeOf(row));
  const draw = (plot) => {
    const edges = [...spec.times, spec.times.at(-1) + spec.step].map((time) => Math.round(plot.valToPos(time, "x", true)));
    spec.series.forEach((device, row) => {
      const [top, bottom] = [row, row + 1].map((edge) => Math.round(plot.valToPos(edge, "y", true)));
      device.values.forEach((_, at) => {
        plot.ctx.fillStyle = fillAt(device, at);
        plot.ctx.fillRect(edges[at], top, edges[at + 1] - edges[at], bottom - top);
      });
      plot.ctx.fillStyle = divider;
      if (rowHeight >= 8 || nodeStarts.includes(row)) plot.ctx.fillRect(edges[0], top, edges.at(-1) - edges[0], 1);
    });
  };
  const readout = Object.assign(document.createElement("p"), { className: "readout" });
  const describe = (plot) => {
    const device = spec.series[Math.floor(plot.posToVal(plot.cursor.top, "y"))];
    const at = Math.floor((plot.posToVal(plot.cursor.left, "x") - spec.times[0]) / spec.step);
    const shown = device && spec.times[at] && plot.over.matches(":hover");
    readout.textContent = shown ? `${device.label} at ${clock.format(spec.times[at] * 1000)}: ${textAt(device, at)}` : "";
  };
  const valueAxis = {
    size: Math.min(140, 14 + 6.6 * Math.max(...labelled.map((row) => label(row).length))),
    grid: { show: false },
    splits: () => labelled.map((row) => (row + (rowHeight >= 12 ? row + 1 : (nodeStarts.find((next) => next > row) ?? rows))) / 2),
    values: () => labelled.map(label),
  };
  const scales = { x: { range: [spec.times[0], spec.times.at(-1) + spec.step] }, y: { range: [0, rows], dir: -1 } };
  const hooks = { draw: [draw], setCursor: [describe], ready: [(plot) => plot.root.append(readout)] };
  const series = [timeSeries, { paths: () => null, points: { show: false } }];
  return [{ ...frame(rows * rowHeight + 46, { valueAxis }), scales, hooks, series, legend: { show: false } }, [spec.times, spec.times.map(() => 0)]];
}

// Cost over time: a bar per interval, the running total, and a dot where guards stopped runs.

// The smallest round step with which `ticks` ticks reach `most`.
function roundStep(most, ticks) {
  const rough = (most || 1) / ticks;
  const power = 10 ** Math.floor(Math.log10(rough));
  return [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= rough * (1 - 1e-9)) * power;
}

function tickLabel(index, step) {
  if (step >= 1000) return `$${compact(index * step)}`;
  const digits = [0, 2, 3, 4, 5, 6, 7, 8, 9].find((digits) => Math.abs(step.toFixed(digits) / step - 1) < 1e-9);
  return `$${(index * step).toFixed(digits ?? 10)}`;
}

function timeLabel(seconds, span) {
  if (span > 300 * 86400) return dateFormat({ ...DAY, year: "numeric" });
  if (seconds >= 86400) return dateFormat(DAY);
  if (span > 86400) return dateTime;
  if (seconds >= 60) return dateFormat(MINUTE);
  return dateFormat({ ...MINUTE, second: "2-digit", fractionalSecondDigits: seconds < 1 ? 3 : undefined });
}

function showChart(host, { start, interval_seconds: seconds, cost_usd: costs, stops }) {
  if (!costs.length) return host.replaceChildren(el("p", { class: "empty" }, "No record has a date."));
  const [width, height, left, right, top, bottom, ticks] = [host.clientWidth, 186, 66, 70, 8, 142, 4];
  const columnWidth = (width - left - right) / costs.length;
  const x = (index) => left + index * columnWidth;
  let sum = 0;
  const totals = costs.map((cost) => (sum += cost));
  const [barStep, totalStep] = [roundStep(Math.max(...costs), ticks), roundStep(sum, ticks)];
  const y = (usd, step) => bottom - (usd / (step * ticks)) * (bottom - top);
  const label = timeLabel(seconds, seconds * costs.length);
  const parts = [];

  for (let index = 0; index <= ticks; index++) {
    const level = y(index, 1);
    parts.push(
      svgEl("line", { x1: left, x2: width - right, y1: level, y2: level }),
      svgEl("text", { x: left - 8, y: level + 4, "text-anchor": "end" }, tickLabel(index, barStep)),
      svgEl("text", { x: width - right + 8, y: level + 4 }, tickLabel(index, totalStep)));
  }
  const barsPerLabel = [1, 2, 4, 6, 12, 24, 60, 120].find((count) => count * columnWidth >= label(start).length * 6 + 36) ?? 120;
  const mostStops = Math.max(...stops);
  costs.forEach((cost, index) => {
    const [barWidth, middle, ts] = [Math.min(columnWidth * 0.72, 40), x(index + 0.5), start + index * seconds];
    const barHeight = cost && Math.max(1, bottom - y(cost, barStep));
    parts.push(svgEl("rect",
      { class: "spend", x: middle - barWidth / 2, y: bottom - barHeight, width: barWidth, height: barHeight, rx: 1.5 }));
    if (stops[index]) {
      const radius = Math.max(1.5, Math.min(4, columnWidth / 2) * Math.sqrt(stops[index] / mostStops));
      parts.push(svgEl("circle", { class: "stop-dot", cx: middle, cy: bottom + 10, r: radius }));
    }
    if (costs.length <= barsPerLabel ? index === 0 : Math.round(ts / seconds) % barsPerLabel === 0) {
      parts.push(svgEl("text", { x: x(index), y: bottom + 31, "text-anchor": "middle" }, label(ts)));
    }
    const tip = `${label(ts)} UTC\n${dollars(cost)}, ${dollars(totals[index])} so far\n${plural(stops[index], "stop")}`;
    parts.push(svgEl("rect", { class: "column", x: x(index), y: top, width: columnWidth, height: bottom - top + 16 },
      svgEl("title", {}, tip)));
  });
  const points = [0, ...totals].map((total, index) => `${x(index)},${y(total, totalStep)}`).join(" ");
  parts.push(svgEl("polyline", { class: "total", points }));
  host.replaceChildren(svgEl("svg", { width, height, role: "img", "aria-label": "Cost over time" }, parts));
}

// How long runs last: for each outcome, the share of runs that go beyond each length, on a logarithmic scale.

const GROUPS = { solved: "Solved", unsolved: "Unsolved", unlabelled: "No outcome" };
// Lengths are integers, such as nanoseconds. Dividing one by `unit` gives it in the limit's unit, such as seconds.
const MEASURES = {
  steps: { title: "Steps", unit: 1, show: integer },
  times: { title: "Time", unit: 1e9, show: roundDuration,
    ticks: [0.001, 0.01, 0.1, 1, 3, 10, 30, 120, 300, 600, 1800, 7200, 21600, 86400, 864000] },
  cost: { title: "Cost", unit: 1e9, show: dollars },
  tokens: { title: "Tokens", unit: 1, show: compact },
};
const ROUND_NUMBERS = Array.from({ length: 90 }, (_, n) => [1, 2, 5][n % 3] * 10 ** (Math.floor(n / 3) - 9));

// `points` has each length in order, with the share of runs that are longer.
function seriesOf(counts, unit) {
  return Object.keys(GROUPS).filter((group) => counts[group]).map((group) => {
    const lengths = Object.entries(counts[group]).map(([length, runs]) => [length / unit, runs]).sort(([a], [b]) => a - b);
    const runs = lengths.reduce((sum, [, count]) => sum + count, 0);
    let longer = runs;
    return { group, runs, points: lengths.map(([length, count]) => [length, (longer -= count) / runs]) };
  });
}

const shareBeyond = ({ points }, length) => points.findLast(([at]) => at <= length)?.[1] ?? 1;

function lengthChart(width, series, limit, { title, show, unit, ticks = ROUND_NUMBERS }) {
  const [height, left, right, top, bottom] = [196, 38, width - 14, 20, 172];
  const lengths = series.flatMap(({ points }) => points.map(([length]) => length)).concat(limit ?? []).filter(Boolean);
  const most = Math.max(...lengths, 1 / unit) * 1.15;
  const least = Math.max(Math.min(...lengths, most) / 1.15, most / 1e6);
  const x = (length) => left + (Math.log(Math.max(length / least, 1)) / Math.log(most / least)) * (right - left);
  const y = (share) => bottom - share * (bottom - top);
  const parts = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    svgEl("line", { x1: left, x2: right, y1: y(share), y2: y(share) }),
    svgEl("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share))]);
  const within = ticks.filter((tick) => tick >= least && tick <= most && tick * unit >= 1);
  let last = -Infinity;
  for (const tick of within.length ? within : [most / 1.15]) {
    if (x(tick) - last < 46) continue;
    last = x(tick);
    parts.push(svgEl("line", { x1: last, x2: last, y1: top, y2: bottom + 4 }),
      svgEl("text", { x: last, y: bottom + 17, "text-anchor": "middle" }, show(tick)));
  }
  const columns = 40;
  for (let index = 0; index < columns; index++) {
    const length = Math.floor(unit * least * (most / least) ** ((index + 0.5) / columns)) / unit;
    const shares = series.map((one) => `\n${GROUPS[one.group]}: ${percent(shareBeyond(one, length))}`).join("");
    const columnWidth = (right - left) / columns;
    parts.push(svgEl("rect", { class: "column", x: left + index * columnWidth, y: top, width: columnWidth, height: bottom - top },
      svgEl("title", {}, `Beyond ${show(length)}${shares}`)));
  }
  for (const { group, points } of series) {
    const stairs = points.map(([length, share]) => `H${x(length).toFixed(1)}V${y(share).toFixed(1)}`).join("");
    parts.push(svgEl("path", { class: group, d: `M${left} ${top}${stairs}` }));
  }
  if (limit !== null) {
    const at = x(limit);
    parts.push(svgEl("line", { class: "limit", x1: at, x2: at, y1: top - 4, y2: bottom }),
      svgEl("text", { class: "limit", x: at, y: top - 8, "text-anchor": at > width / 2 ? "end" : "start" }, `limit ${show(limit)}`));
  }
  return svgEl("svg", { width, height, role: "img", "aria-label": `${title}: the share of runs that go further` }, parts);
}

function showLengths(host, lengths, limits) {
  const figures = Object.entries(MEASURES)
    .map(([name, measure]) => ({ name, measure, series: seriesOf(lengths[name], measure.unit), node: el("figure", { id: `by-${name}` }) }))
    .filter(({ name, series }) => name === "steps" || series.some(({ points }) => points.at(-1)[0] > 0));
  host.replaceChildren(...figures.map(({ node }) => node));
  for (const { name, measure, series, node } of figures) {
    const limit = limits[name];
    const facts = series.map((one) => {
      const [median] = one.points.find(([, share]) => share <= 0.5);
      const over = limit === null ? "" : `, ${percent(shareBeyond(one, limit))} over the limit`;
      return el("p", { class: "muted" }, `${GROUPS[one.group]}: ${plural(one.runs, "run")}, median ${measure.show(median)}${over}`);
    });
    fill(node, {}, [
      el("figcaption", {}, el("b", {}, measure.title), limit === null && el("span", { class: "muted" }, " · no limit")),
      lengthChart(node.clientWidth, series, limit, measure), facts]);
  }
}

// Reads the embedded report and puts the page together. Only one page of runs is ever in the document.

const PAGE_ROWS = 15;
const { report, notices, run_fields, run_rows, item_fields, text_fields } = JSON.parse(byId("report").textContent);
const timelines = JSON.parse(byId("timelines").textContent);
const runs = run_rows.map((values) => Object.fromEntries(run_fields.map((field, index) => [field, values[index]])));
runs.forEach((run, index) => {
  run.index = index;
  run.searchText = [run.name, run.task, run.id, run.source_id, run.trace_id, run.service, run.session_id, run.guard]
    .join("\n").toLowerCase();
});

function showTotals() {
  const more = report.files.length > 2 ? ` and ${report.files.length - 2} more` : "";
  const period = report.started === null ? "" : ` · ${fullDateTime(report.started)} to ${fullDateTime(report.ended)} UTC`;
  const formats = Object.keys(report.formats).map((name) => ` · ${name}`).join("");
  fill(byId("source"), {}, [`${report.files.slice(0, 2).join(", ")}${more}${formats} · ${plural(report.total_events, "record")}${period}`]);
  fill(byId("notices"), {}, notices.map((text) => el("p", { class: "notice" }, text)));
  const { stopped, would_stop, ok } = report.statuses;
  const share = (count) => percent(count / report.runs || 0);
  const latency = report.latency_ms.runs;
  const stoppedCost = totalCost(report.stopped_cost_usd,
    { unpriced_calls: report.stops.some((row) => row.stopped && row.unpriced_calls) });
  fill(byId("tiles"), {}, [
    tile("Runs", integer(report.runs), `${share(ok)} completed`),
    tile("Stopped by a guard", integer(stopped),
      would_stop ? `${integer(would_stop)} more would be` : `${share(stopped)} of runs`, stopped),
    tile("Cost", totalCost(report.cost_usd, report), `${stoppedCost} in stopped runs`),
    tile("Tokens", totalTokens(report.tokens.total, report), plural(report.llm_calls, "model call")),
    tile("Tool calls", integer(report.tool_calls), `${integer(report.failed_tool_calls)} failed`),
    tile("Median run", duration(latency?.p50), `p95 ${duration(latency?.p95)} · p99 ${duration(latency?.p99)}`),
  ]);
}

function showBreakdowns() {
  const name = (title) => ({ title, value: (row) => row.name, show: String, left: true });
  const count = (title, field, show) => ({ title, value: (row) => row[field], show });
  const metered = (title, field, format, kind, rows) => {
    const most = Math.max(...rows.map((row) => row[field]));
    return count(title, field, (value, row) => [format(value, row), meter(kind, value / most)]);
  };
  const percentiles = (...names) => names.map((p) => ({ title: p, value: (row) => row.latency_ms?.[p], show: duration }));
  const latencies = percentiles("p50", "p95", "p99");
  const { stops, models, tools } = report;
  const observed = stops.some((row) => row.would_stop) ? [count("Would stop", "would_stop")] : [];
  sortableTable(byId("stops"), stops,
    [name("Guard"), metered("Runs", "stopped", integer, "stop", stops), ...observed, count("Their cost", "cost_usd", totalCost)],
    [1, -1], "No guard stopped a run.");
  sortableTable(byId("models"), models,
    [name("Model"), metered("Cost", "cost_usd", totalCost, "spend", models), count("Calls", "calls"),
      count("Tokens", "tokens", totalTokens), ...latencies],
    [1, -1], "No model calls.");
  sortableTable(byId("tools"), tools,
    [name("Tool"), count("Cost", "cost_usd", costIfRecorded), count("Calls", "calls"), count("Failed", "errors"), ...latencies],
    [1, -1], "No tool calls.");
  const timed = Object.entries({ runs: "Runs", llm_calls: "Model calls", tool_calls: "Tool calls" })
    .map(([field, name]) => ({ name, latency_ms: report.latency_ms[field] }))
    .filter((row) => row.latency_ms);
  sortableTable(byId("latency"), timed, [name("Of"), ...percentiles("p50", "p90", "p95", "p99", "max")],
    [1, -1], "Nothing was timed.");
}

// An id from another format keeps its end, and one of ours keeps its start.
function shortId(run) {
  const keepEnd = (all, end) => (all.length > 16 ? `…${end}` : all);
  return run.source_id?.replace(/^.+(.{15})$/u, keepEnd) ?? run.id.slice(0, 8);
}

const RUN_COLUMNS = [
  { title: "Run", value: (run) => run.task ?? run.name, left: true,
    show: (name, run) => [el("span", { class: "id" }, shortId(run)), " ", name] },
  { title: "Status", value: (run) => `${STATUS[run.status]} ${run.guard ?? ""}`, show: (_, run) => pill(run), left: true },
  { title: "Started", value: (run) => run.started, show: dateTime },
  { title: "Time", value: (run) => run.duration_ms, show: duration },
  { title: "Steps", value: (run) => run.steps },
  { title: "Tokens", value: (run) => run.tokens, show: totalTokens },
  { title: "Cost", value: (run) => run.cost_usd, show: totalCost },
];
const view = { order: [RUN_COLUMNS.length - 1, -1], rows: [], page: 0, chosen: null };

function filterAndSort() {
  const [query, status] = [byId("search").value.trim().toLowerCase(), byId("status").value];
  const matching = runs.filter((run) => (!status || run.status === status) && run.searchText.includes(query));
  view.rows = sorted(matching, RUN_COLUMNS, view.order);
  showPage(0);
}

function showPage(page) {
  view.page = page;
  const first = page * PAGE_ROWS;
  const shown = view.rows.slice(first, first + PAGE_ROWS);
  const reorder = (order) => {
    view.order = order;
    filterAndSort();
  };
  showTable(byId("runs"), shown, RUN_COLUMNS, view.order, reorder, (run) => {
    const click = () => {
      choose(run);
      history.replaceState(null, "", `#${encodeURIComponent(run.id)}`);
      byId("runs").querySelector("[aria-current]").focus();
      byId("timeline").scrollIntoView({ block: "nearest" });
    };
    const keydown = (event) => event.key === "Enter" && click();
    return { tabindex: 0, "aria-current": run === view.chosen || null, click, keydown };
  });
  byId("range").textContent = shown.length
    ? `${integer(first + 1)}–${integer(first + shown.length)} of ${integer(view.rows.length)}`
    : "No runs match.";
  byId("previous").disabled = page === 0;
  byId("next").disabled = first + PAGE_ROWS >= view.rows.length;
}

function choose(run) {
  view.chosen = run;
  showPage(Math.max(0, Math.floor(view.rows.indexOf(run) / PAGE_ROWS)));
  const timeline = timelines.runs[run.index];
  showTimeline(byId("timeline"), run, itemsOf(timeline.items, timelines.texts, item_fields, text_fields), timeline.stop);
}

showTotals();
showBreakdowns();
const interval = roundDuration(report.cost_over_time.interval_seconds);
if (report.started !== null) {
  fill(byId("chart-legend"), {}, legendItems(["spend", `Per ${interval}`], ["total", "Running total (right)"], ["stop-dot", "Stops"]));
}
const drawChart = () => showChart(byId("chart"), report.cost_over_time);
drawChart();
addEventListener("resize", drawChart);

fill(byId("status"), { change: filterAndSort }, [
  el("option", { value: "" }, "Any status"),
  Object.entries(STATUS).filter(([status]) => report.statuses[status]).map(([value, label]) => el("option", { value }, label)),
]);
byId("search").addEventListener("input", filterAndSort);
byId("previous").addEventListener("click", () => showPage(view.page - 1));
byId("next").addEventListener("click", () => showPage(view.page + 1));
filterAndSort();

const isLinked = (run) => [run.id, run.source_id].some((id) => id && `#${encodeURIComponent(id)}` === location.hash);
// Without a link, show the first run, which is the most expensive stopped one if any was stopped.
const chooseLinked = () => choose(runs.find(isLinked) ?? runs[0]);
if (runs.length) {
  chooseLinked();
  addEventListener("hashchange", chooseLinked);
} else {
  fill(byId("timeline"), {}, [el("p", { class: "empty" }, "No runs.")]);
}

// Reads the embedded replay and puts the page together.

const data = JSON.parse(byId("data").textContent);
const OUTCOMES = { success: "Solved", failure: "Unsolved", exhausted: "Exhausted" };
data.runs.forEach((run, rank) => {
  run.rank = rank;
  run.searchText = [run.task, run.prompt, run.id, run.source, run.guard].join("\n").toLowerCase();
});

function showSummary() {
  fill(byId("source"), {}, [data.source]);
  fill(byId("notices"), {}, [data.notices.length > 0 && el("p", { class: "notice" }, data.notices.join("\n"))]);
  fill(byId("tiles"), {}, data.tiles.map((figures) => tile(...figures)));
  fill(byId("summary"), {}, data.summary.map((line) => el("p", {}, line)));
  fill(byId("curve"), {}, [data.no_curve && el("p", { class: "empty" }, data.no_curve)]);
  // Crop the chart's title, since the card has its own heading.
  const viewBox = byId("curve").querySelector("svg")?.viewBox.baseVal;
  if (viewBox) Object.assign(viewBox, { y: 28, height: viewBox.height - 28 });
  const cells = (tag, texts) => el("tr", {}, texts.map((text, index) => el(tag, { class: index ? null : "left" }, text)));
  fill(byId("compared"), {}, [el("table", {},
    el("thead", {}, cells("th", [data.compared, "Stopped", "False stops", "Steps saved", "Tokens saved", "Dollars saved"])),
    el("tbody", {}, data.rows.map((row) => cells("td", row))))]);
  const groups = Object.entries(GROUPS).filter(([group]) => data.lengths.steps[group]);
  fill(byId("lengths-legend"), {}, ["Share of runs that go further:", legendItems(...groups, ["limit", "Limit"])]);
}

const outcome = (run) => (run.is_false ? "False stop" : OUTCOMES[run.outcome] ?? "No outcome");
const outcomePill = (run) =>
  el("span", { class: `pill ${run.is_false ? "stopped" : run.outcome === "success" ? "ok" : ""}` }, outcome(run));

function aftermath(run) {
  if (!run.counts) return "The recording ends here anyway, so the stop saves nothing.";
  const spent = [plural(run.saved_steps, "more step"), run.saved_tokens && plural(run.saved_tokens, "token"),
    run.saved_cost_usd && dollars(run.saved_cost_usd)];
  const end = { success: ", and solved its task", failure: ", and did not solve its task", exhausted: ", until a limit ended it" };
  return `The recording went on for ${spent.filter(Boolean).join(", ")}${end[run.outcome] ?? ""}.`;
}

// The kept steps, with the nudge, the stop and the gaps in their places.
function itemsAround(run) {
  const item = (fields) => ({ at_ms: 0, duration_ms: null, ...fields });
  const taken = run.step - run.refused;
  const steps = run.rows.map(([step, same_as, at_ms, name, input, result, failed]) => [step,
    item({ kind: "step", step, same_as, at_ms, name, input, afterStop: step > taken,
      output: result, error: failed && `Failed: ${result}` })]);
  const guardEvents = [[taken, item({ kind: "stop", name: run.guard, output: run.refused ? `It refused a call of ${run.tool}.` : "" })]];
  if (run.nudged_at) guardEvents.unshift([run.nudged_at, item({ kind: "nudge", name: "a guard" })]);
  const items = [];
  let reached = 0;
  for (const [step, next] of [...steps, ...guardEvents, [run.steps, null]].sort(([a], [b]) => a - b)) {
    const missing = step - reached - (next?.kind === "step");
    if (missing > 0) items.push({ kind: "gap", step: missing });
    if (next) items.push(next);
    reached = step;
  }
  return items;
}

function showRun(host, run) {
  const place = `${run.file}:${run.line}`;
  const facts = [run.source, run.id !== place && run.id, place, plural(run.steps, "step"),
    run.duration_ms && duration(run.duration_ms)];
  const when = run.refused ? `before step ${integer(run.step)}` : `${run.tool === null ? "after" : "at"} step ${integer(run.step)}`;
  const about = facts.filter(Boolean).join(" · ");
  host.replaceChildren();
  fill(host, {}, [
    el("div", { class: "head" }, el("h2", { class: "truncate" }, run.task || run.id), outcomePill(run)),
    el("p", { class: "muted truncate", title: about }, about),
    run.prompt && el("p", { class: "task" }, run.prompt),
    el("div", { class: "verdict" }, el("b", {}, `Stopped by ${run.guard} ${when}`), run.message),
    el("p", { id: "aftermath" }, aftermath(run)),
  ]);
  if (!run.rows) return fill(host, {}, [el("p", { class: "empty" }, "Its steps are missing, since the input changed while it was read.")]);
  const legend = [["step", "Step"], ["repeat", "Repeat or evidence"], ["nudge", "First nudge"], ["stop", "Stop"],
    ["after", "After the stop"]];
  showSteps(host, run, itemsAround(run), run, legend, 3);
}

const COLUMNS = [
  { title: "Task", value: (run) => run.task || run.id, left: true,
    show: (task, run) => [task, " ", !run.prompt.startsWith(task.trim().slice(0, 12)) && el("span", { class: "muted" }, run.prompt)] },
  { title: "Outcome", value: (run) => run.rank, show: (_, run) => outcomePill(run) },
  { title: "Guard", value: (run) => run.guard, show: String, left: true },
  { title: "Stop", value: (run) => run.step,
    show: (step, run) => (run.counts ? `${integer(step)} of ${integer(run.steps)}` : "at its end") },
  { title: "Steps saved", value: (run) => run.saved_steps },
];
if (data.runs.some((run) => run.saved_cost_usd)) {
  COLUMNS.push({ title: "Cost saved", value: (run) => run.saved_cost_usd, show: (usd) => (usd ? dollars(usd) : "–") });
}
let chosen = data.runs[0];

function listRuns(order) {
  const query = byId("search").value.trim().toLowerCase();
  const rows = sorted(data.runs.filter((run) => run.searchText.includes(query)), COLUMNS, order);
  byId("search").oninput = () => listRuns(order);
  if (!rows.length) return byId("runs").replaceChildren(el("p", { class: "empty" }, chosen ? "No runs match." : "No run is stopped."));
  showTable(byId("runs"), rows, COLUMNS, order, listRuns, (run) => {
    const click = ({ currentTarget }) => {
      byId("runs").querySelector("[aria-current]")?.removeAttribute("aria-current");
      currentTarget.setAttribute("aria-current", true);
      showRun(byId("timeline"), (chosen = run));
      byId("timeline").scrollIntoView({ block: "nearest" });
    };
    const keydown = (event) => event.key === "Enter" && click(event);
    return { tabindex: 0, "aria-current": run === chosen || null, click, keydown };
  });
}

showSummary();
const drawLengths = () => showLengths(byId("lengths"), data.lengths, data.limits);
drawLengths();
addEventListener("resize", drawLengths);
listRuns([1, 1]);
if (chosen) showRun(byId("timeline"), chosen);
else byId("timeline").remove();

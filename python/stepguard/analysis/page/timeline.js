// One run, step by step.

const STATUS = { stopped: "Stopped", would_stop: "Would stop", error: "Error", unfinished: "Unfinished", ok: "Completed" };
const GUARD_ACTIONS = { stop: "Stopped by", would_stop: "Would be stopped by", nudge: "Nudged by", refusal: "Refused by" };

function pill(run) {
  const label = run.status === "stopped" ? run.guard : STATUS[run.status];
  const title = run.guard ? `${STATUS[run.status]}: ${run.guard}` : null;
  return el("span", { class: `pill truncate ${run.status}`, title }, label);
}

// Each item arrives as an array in the order of `fields`. A text field holds an index into `texts`.
function itemsOf(items, texts, fields, textFields) {
  return items.map((values) => Object.fromEntries(fields.map((field, index) =>
    [field, textFields.includes(field) ? texts[values[index]] : values[index]])));
}

// A gap stands for items that were left out, and its `step` is their number.
function itemRow(item, run) {
  if (item.kind === "gap") return el("li", { class: "gap" }, `${integer(item.step)} more left out of this page`);
  const total = Math.max(run.duration_ms, 1e-3);
  const share = (ms) => `${Math.min(Math.max(ms / total, 0), 1) * 97}%`;
  const action = GUARD_ACTIONS[item.kind];
  const title = action ? `${action} ${item.name}` : item.kind === "warning" ? "Budget warning" : item.name;
  const spent = [item.tokens && plural(item.tokens, "token"), item.cost_usd && dollars(item.cost_usd)];
  const spending = spent.filter(Boolean).join(" · ");
  const outcome = item.kind === "blocked" ? "Refused before it ran" : item.error || item.output;
  const detail = item.kind === "model" ? item.error : [outcome, spending].filter(Boolean).join(" · ");
  const tag = item.same_as ? `same as ${item.same_as}` : item.cited ? "evidence" : "";
  return el("li", { class: item.className, click: (event) => event.currentTarget.classList.toggle("open") },
    el("span", { class: "muted" }, item.step ? String(item.step) : ""),
    el("div", { class: "what" },
      el("b", { class: "truncate" }, title),
      item.kind === "model" ? el("span", { class: "muted truncate" }, spending) : el("code", { class: "truncate" }, item.input),
      tag && el("span", { class: "tag" }, tag)),
    el("div", { class: "track", title: item.at_ms === null ? null : `at ${duration(item.at_ms)}` },
      el("i", { style: { left: share(item.at_ms), width: share(item.duration_ms ?? 0) } })),
    el("span", { class: "muted" }, item.duration_ms === null ? "" : duration(item.duration_ms)),
    detail && el("div", { class: `detail truncate${item.error ? " failed" : ""}` }, detail));
}

function showTimeline(host, run, items, stop) {
  const facts = [run.service, run.outcome, run.started !== null && `${fullDateTime(run.started)} UTC`,
    plural(run.steps, "step"), `${totalTokens(run.tokens, run)} tokens`,
    totalCost(run.cost_usd, run).replace("unknown", "unknown cost"), run.duration_ms !== null && duration(run.duration_ms)];
  const legend = [["step", "Step"], ["model", "Model call"], ["repeat", "Repeat"], ["nudge", "Nudge"], ["stop", "Stop"]];
  host.replaceChildren();
  fill(host, {}, [
    el("div", { class: "head" }, el("h2", { class: "truncate", title: run.task }, run.task ?? run.name, " ",
      el("span", { class: "id" }, run.source_id ?? run.id)), pill(run)),
    el("p", { class: "muted truncate" }, facts.filter(Boolean).join(" · ")),
    run.guard && el("div", { class: "verdict" },
      el("b", {}, `${GUARD_ACTIONS[run.status === "stopped" ? "stop" : "would_stop"]} ${run.guard}`), stop?.message),
  ]);
  showSteps(host, run, items, stop, legend);
}

// Adds the items to `host`, and scrolls to the stop and the `following` rows after it.
function showSteps(host, run, items, stop, legend, following = 0) {
  const cited = new Set((stop?.evidence ?? []).map(([step]) => step));
  for (const item of items) {
    item.cited = item.kind === "step" && cited.has(item.step);
    item.className = item.kind === "step" && (item.same_as || item.cited) ? "repeat" : item.afterStop ? "after" : item.kind;
  }
  const rows = items.map((item) => itemRow(item, run));
  items.forEach((item, index) => item.afterStop && item.className === "repeat" && rows[index].classList.add("beyond"));
  const list = el("ol", { tabindex: 0 }, rows);
  const reveal = (row) => (list.scrollTop = row.offsetTop + row.offsetHeight - list.clientHeight);
  const marks = items.map((item, index) =>
    el("i", { class: item.className, title: item.name, click: () => reveal(rows[index]) }));
  fill(host, {}, [
    items.length ? [
      el("div", { class: `strip${items.length > 120 ? " dense" : ""}`, "aria-hidden": true }, marks),
      el("p", { class: "legend" }, legendItems(...legend)),
      list,
    ] : el("p", { class: "empty" }, "This run has no steps or model calls."),
  ]);
  const stopRow = list.querySelector(".stop, .would_stop");
  if (!stopRow) return;
  reveal(rows[rows.indexOf(stopRow) + following] ?? rows.at(-1));
  // Align the list's top with a row, padding its end so that it can scroll that far.
  const top = rows.find((row) => row.offsetTop >= list.scrollTop) ?? stopRow;
  list.style.paddingBottom = `${top.offsetTop - list.scrollTop + 1}px`;
  list.scrollTop = top.offsetTop + 1;
}

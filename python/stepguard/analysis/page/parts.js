// Elements, formats and tables. Trace text enters the page only as text nodes and attribute values.
"use strict";

const byId = (id) => document.getElementById(id);

// A direction override or a control character could make one name pass for another.
const INVISIBLE = /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const escapeInvisible = (text) => text.replace(INVISIBLE, (c) => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));

// An attribute that is a function becomes an event listener. Falsy children are skipped.
function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (name === "style") Object.assign(node.style, value);
    else if (value !== null && value !== undefined) node.setAttribute(name, escapeInvisible(String(value)));
  }
  for (const child of children.flat()) {
    if (child) node.append(typeof child === "string" ? escapeInvisible(child) : child);
  }
  return node;
}
const el = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svgEl = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const numbers = (options) => new Intl.NumberFormat("en-US", options).format;
const integer = numbers({ maximumFractionDigits: 0 });
const compact = numbers({ notation: "compact", maximumFractionDigits: 1 });
const percent = numbers({ style: "percent", maximumFractionDigits: 1 });
const cents = numbers({ style: "currency", currency: "USD" });
const belowCent = numbers({ style: "currency", currency: "USD", maximumSignificantDigits: 2 });
const dollars = (usd) => (usd === 0 || usd >= 0.01 ? cents(usd) : belowCent(usd));
const plural = (count, noun) => `${integer(count)} ${noun}${count === 1 ? "" : "s"}`;
// A total that leaves out calls of unknown amount is a lower bound, and is never shown as zero.
const partialTotal = (format, amount, unknownCalls) =>
  amount === null || (unknownCalls && !amount) ? "unknown" : `${unknownCalls ? "≥ " : ""}${format(amount)}`;
const totalCost = (usd, row) => partialTotal(dollars, usd, row.unpriced_calls);
// Most recordings omit a tool's cost, so show a dash where $0.00 would say that it is free.
const costIfRecorded = (usd, row) => (usd || row.unpriced_calls ? totalCost(usd, row) : "–");
const totalTokens = (tokens, row) => partialTotal(compact, tokens, row.calls_without_usage);

function duration(ms) {
  if (ms === null || ms === undefined) return "–";
  if (ms < 10) return `${+ms.toFixed(2)} ms`;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  const [size, unit] = ms < 12e4 ? [1e3, "s"] : ms < 72e5 ? [6e4, "min"] : ms < 1728e5 ? [36e5, "h"] : [864e5, "d"];
  return `${(ms / size).toFixed(1)} ${unit}`;
}
const roundDuration = (seconds) => duration(seconds * 1e3).replace(".0 ", " ");

function dateFormat(options) {
  const { format } = new Intl.DateTimeFormat("en-US", { timeZone: "UTC", hourCycle: "h23", ...options });
  return (ts) => (ts === null ? "–" : format(ts * 1e3));
}
const DAY = { month: "short", day: "numeric" };
const MINUTE = { hour: "2-digit", minute: "2-digit" };
const dateTime = dateFormat({ ...DAY, ...MINUTE });
const fullDateTime = dateFormat({ ...DAY, ...MINUTE, year: "numeric", second: "2-digit" });

const tile = (label, value, note, alarm) => el("div", { class: alarm ? "tile alarm" : "tile" },
  el("span", { class: "muted" }, label), el("b", {}, value), el("span", { class: "muted" }, note));
const legendItems = (...entries) => entries.map(([kind, label]) => el("span", { class: kind }, label));
const meter = (kind, share) =>
  el("span", { class: `meter ${kind}` }, el("i", { style: { width: `${(share || 0) * 100}%` } }));

// A column has a `title` and a `value` to sort by. It may have `show` to format the value, and `left` to align it.
// An order is [the column's index, 1 for ascending or -1 for descending].
function sorted(rows, columns, [index, sign]) {
  const { value } = columns[index];
  const keyed = rows.map((row) => [value(row) ?? -Infinity, row]);
  keyed.sort(([a], [b]) => (a < b ? -sign : a > b ? sign : 0));
  return keyed.map(([, row]) => row);
}

function showTable(host, rows, columns, order, reorder, rowAttributes = () => ({})) {
  const heading = ({ title, left }, index) => {
    const active = index === order[0];
    const click = () => {
      reorder([index, active ? -order[1] : left ? 1 : -1]);
      host.querySelectorAll("th button")[index].focus();
    };
    const direction = order[1] > 0 ? "ascending" : "descending";
    return el("th", { scope: "col", class: left ? "left" : null, "aria-sort": active ? direction : null },
      el("button", { type: "button", click }, title));
  };
  const cell = (row, { value, show = integer, left }) =>
    el("td", left ? { class: "left", title: value(row) } : {}, show(value(row), row));
  host.replaceChildren(el("table", {},
    el("thead", {}, el("tr", {}, columns.map(heading))),
    el("tbody", {}, rows.map((row) => el("tr", rowAttributes(row), columns.map((column) => cell(row, column)))))));
}

function sortableTable(host, rows, columns, order, whenEmpty) {
  if (!rows.length) return host.replaceChildren(el("p", { class: "empty" }, whenEmpty));
  showTable(host, sorted(rows, columns, order), columns, order, (next) => sortableTable(host, rows, columns, next));
}

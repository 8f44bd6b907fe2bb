// The table of a study's items, which sorts and filters, and the chosen item's transcript.

const PAGE = 50;
const MAX_FACET_VALUES = 1000;
const [ID, STATUS, ERROR, TOKENS, COST, FIRST_CELL] = [0, 1, 2, 3, 4, 5];

const packs = $$("script.details");
const rows = $$("script.rows").flatMap((script, chunk) =>
  JSON.parse(script.textContent).map((cells, place) => ({ cells, chunk, place })),
);
const some = (position, test = Boolean) => rows.some((row) => test(row.cells[position]));
const unfinished = some(STATUS, (status) => status !== "done");
// A long text that every item shares, such as the model, would only crowd the table.
function isShared(position) {
  const first = rows[0]?.cells[position];
  return rows.length > 1 && first?.length > 20 && !some(position, (cell) => cell !== first);
}

const columns = [
  ["id", ID],
  unfinished && ["status", STATUS],
  ...data.columns.map((name, n) => !isShared(FIRST_CELL + n) && [name, FIRST_CELL + n]),
  some(TOKENS) && !data.columns.includes("tokens") && ["tokens", TOKENS],
  some(COST) && ["cost", COST],
  some(ERROR) && ["error", ERROR],
]
  .filter(Boolean)
  .map(([name, position]) => ({
    name,
    position,
    kind: some(position, (cell) => cell !== null && typeof cell !== "number") ? "" : "number",
  }));

const collator = new Intl.Collator("en", { numeric: true });
const filters = new Map();
let sorted = rows;
let listed = rows;
let page = 0;
let chosen = null;

function cellText(cell) {
  if (cell === null) return "";
  if (typeof cell === "boolean") return cell ? "yes" : "no";
  if (typeof cell !== "number") return typeof cell === "string" ? cell : JSON.stringify(cell);
  // Whole numbers may be years or answers, which take no separators.
  if (Number.isInteger(cell)) return String(cell);
  return String(Number(Math.abs(cell) < 1 ? cell.toPrecision(3) : cell.toFixed(2)));
}

function compare(a, b) {
  if (typeof a === "number" && typeof b === "number") return a - b;
  return collator.compare(cellText(a), cellText(b));
}

function sort({ position }, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const other of $$("#listing th")) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  sorted = rows.toSorted((first, second) => {
    const [a, b] = [first.cells[position], second.cells[position]];
    return a === null || b === null ? (a === null) - (b === null) : sign * compare(a, b);
  });
  list();
}

function heading(column) {
  const button = html("button", { type: "button", title: `Sort by ${column.name}` }, column.name);
  const cell = html("th", { class: column.kind, click: () => sort(column, cell) }, button);
  return cell;
}

function facet({ name, position }) {
  const groups = Map.groupBy(rows, (row) => row.cells[position]);
  if (groups.size < 2 || groups.size > MAX_FACET_VALUES) return null;
  const values = [...groups.keys()].sort(compare);
  const change = () => {
    if (select.selectedIndex) filters.set(position, values[select.selectedIndex - 1]);
    else filters.delete(position);
    list();
  };
  const label = (value) => `${name}: ${cellText(value) || "none"} (${grouped(groups.get(value).length)})`;
  const select = html(
    "select",
    { "aria-label": name, change },
    html("option", {}, `${name}: all`),
    values.map((value) => html("option", {}, label(value))),
  );
  return select;
}

function list() {
  const words = searchWords();
  const wanted = [...filters];
  const text = (row) => (row.searchable ??= row.cells.map(cellText).join("\n").toLowerCase());
  listed = sorted.filter(
    (row) =>
      wanted.every(([position, value]) => row.cells[position] === value) &&
      words.every((word) => text(row).includes(word)),
  );
  const narrowed = words.length + wanted.length > 0;
  $("#shown").textContent = (narrowed ? `${grouped(listed.length)} of ` : "") + grouped(rows.length);
  $("#clear").hidden = !narrowed;
  for (const select of $$("#facets select")) select.classList.toggle("active", select.selectedIndex > 0);
  turn(0);
}

function tableCell(row, { position, kind }) {
  const cell = row.cells[position];
  if (position === STATUS) return html("td", {}, html("span", { class: `tag ${cell}` }, cell));
  const text = position === COST ? dollars(cell) : cellText(cell);
  return html("td", { class: cell === false ? "no" : kind, title: text.length > 30 ? text : null }, text);
}

function turn(number) {
  page = number;
  const shown = listed.slice(page * PAGE, (page + 1) * PAGE);
  const line = (row) => {
    const click = () => choose(row).then(() => $("#item > header").scrollIntoView({ block: "nearest" }));
    const keydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
      const next = shown[shown.indexOf(row) + step];
      if (!next) return;
      event.preventDefault();
      choose(next);
      next.line.focus();
    };
    row.line = html("tr", { tabindex: 0, click, keydown }, columns.map((c) => tableCell(row, c)));
    return row.line;
  };
  const nothing = html("td", { colspan: columns.length, class: "empty" }, "No item matches.");
  $("#listing tbody").replaceChildren(...(shown.length ? shown.map(line) : [html("tr", {}, nothing)]));
  $("#listing .scroll").scrollTop = 0;
  $("#listing footer").hidden = listed.length <= PAGE;
  $("#page").textContent = `Page ${page + 1} of ${grouped(Math.ceil(listed.length / PAGE))}`;
  $("#previous").disabled = page === 0;
  $("#next").disabled = (page + 1) * PAGE >= listed.length;
  return choose(shown.includes(chosen) ? chosen : shown[0]);
}

async function unpack(script) {
  if (script.type === "application/json") return JSON.parse(script.textContent);
  const bytes = Uint8Array.from(atob(script.textContent), (byte) => byte.charCodeAt(0));
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

function transcript(entries) {
  const hue = palette();
  return entries.map(({ speaker, text, score, group, note }, n) => {
    const scored = score !== undefined;
    const before = entries[n - 1];
    // The scored steps of one chain stand under one heading.
    const goesOn = scored && !note && before?.speaker === speaker && before.group === group;
    const names = [html("bdi", { class: "speaker" }, speaker), note && html("bdi", { class: "hint" }, note)];
    const message = html(
      "div",
      { class: `message ${scored ? "scored" : hue(speaker)}` },
      scored && !note && html("span", { class: "score", title: "Score, from 0 to 1" }, score.toFixed(2)),
      !goesOn && html("header", {}, names),
      prose(text),
    );
    if (scored) message.style.setProperty("--score", Math.min(1, Math.max(0, score)));
    return [group && group !== before?.group && html("h3", {}, group), message];
  });
}

function body(details) {
  if (!details) return html("p", { class: "hint" }, "This item's transcript is in report.jsonl.");
  const said = new Set(details.transcript.map((entry) => entry.text));
  const cells = details.cells
    .map(([name, cell]) => [name, cellText(cell)])
    .filter(([, text]) => text && !(text.length > 40 && said.has(text)));
  const field = ([name, text]) =>
    html("div", { class: text.length > 40 ? "long" : null }, html("dt", {}, name), prose(text, "dd"));
  return [
    details.error && html("div", { class: "notice failed" }, prose(details.error)),
    cells.length > 0 && html("dl", { class: "cells" }, cells.map(field)),
    transcript(details.transcript),
    details.run && html("p", { class: "hint text" }, `Stage ${details.stage}, run `, html("code", {}, details.run)),
  ];
}

async function choose(row) {
  chosen?.line.removeAttribute("aria-current");
  chosen = row;
  if (!row) return $("#item").replaceChildren(html("p", { class: "empty" }, "No item is chosen."));
  row.line.setAttribute("aria-current", "true");
  const details = packs[row.chunk] && (await unpack(packs[row.chunk]))[row.place];
  if (row !== chosen) return;
  const [id, status, , tokens, cost] = row.cells;
  const spent = [tokens && counted(tokens, "token"), cost && dollars(cost)].filter(Boolean);
  $("#item").replaceChildren(
    html(
      "header",
      {},
      html("h2", {}, `Item ${id}`),
      html("span", { class: `tag ${status}` }, status),
      html("span", { class: "hint" }, spent.join(" · ")),
    ),
    html("div", { class: "body", tabindex: 0 }, body(details)),
  );
}

// A study that names no filters gets one for each column with few values.
function faceted({ name, position }) {
  if (position < FIRST_CELL) return position === STATUS;
  if (data.facets.length) return data.facets.includes(name);
  return new Set(rows.map((row) => row.cells[position])).size <= Math.min(8, rows.length / 2);
}

$("#listing thead").append(html("tr", {}, columns.map(heading)));
fill($("#facets"), {}, columns.filter(faceted).map(facet));
$("#search").addEventListener("input", list);
$("#previous").addEventListener("click", () => turn(page - 1));
$("#next").addEventListener("click", () => turn(page + 1));
$("#clear").addEventListener("click", () => {
  filters.clear();
  $("#search").value = "";
  for (const select of $$("#facets select")) select.selectedIndex = 0;
  list();
});
list();
await choose(chosen);
document.body.dataset.ready = "";

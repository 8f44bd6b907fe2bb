// The conversation of a run, and the choice of a node that filters the whole page.

const PAGE = 100;
const hue = palette(data.nodes);
const input = { ...data.input, isInput: true };
let chosen = null;
let listed = [];

const nameOf = (step) => (step.isInput ? "input" : data.nodes[step.node]);
const isChosen = (step) => chosen === null || step.node === chosen || !!step.inside?.includes(chosen);

function facts(step) {
  if (step.index === undefined) return step.isInput ? "" : "did not finish";
  const measures = [
    `step ${step.index}`,
    duration(step.seconds),
    step.tokens && counted(step.tokens, "token"),
    step.cost && dollars(step.cost),
  ];
  return measures.filter(Boolean).join(" · ") + (step.to ? ` → ${step.to.join(", ")}` : "");
}

function indented(json) {
  try {
    // A number keeps its own digits, of which JavaScript would round a long one.
    const exact = (_, value, { source } = {}) =>
      typeof value === "number" && source ? JSON.rawJSON(source) : value;
    return JSON.stringify(JSON.parse(json, exact), null, 2);
  } catch {
    return json; // cut short, or never JSON
  }
}

// Its body is made when it is first opened.
function fold(attributes, summary, body) {
  const toggle = () => details.children.length === 1 && details.append(...body());
  const details = html("details", { ...attributes, toggle }, html("summary", {}, summary));
  return details;
}

const brief = (text) => text.slice(0, 200);
const block = (text) => html("pre", {}, indented(text));

function toolCall(use) {
  const outcome = use.failed ? "failed:" : use.result && "→";
  const summary = [html("b", {}, use.name), `(${brief(use.arguments)}) ${outcome} ${brief(use.result)}`];
  return fold({ class: use.failed ? "tool failed" : "tool" }, summary, () => [
    html("p", { class: "hint" }, "Arguments"),
    block(use.arguments),
    html("p", { class: "hint" }, use.failed ? "Error" : "Result"),
    block(use.result),
  ]);
}

function card(step, said, first) {
  const node = nameOf(step);
  const speaker = said.speaker ?? node;
  const neutral = speaker === "task" || (step.isInput && !said.speaker);
  const notes = [said.field, speaker !== node && !neutral && `in ${node}`, ...(said.notes ?? [])];
  return html(
    "div",
    { class: `message ${neutral ? "" : hue(speaker)}${said.text == null && !said.rounds ? " quiet" : ""}` },
    html(
      "header",
      {},
      html("bdi", { class: "speaker" }, speaker),
      notes.filter(Boolean).map((note) => html("bdi", { class: "hint" }, note)),
      said.flag && html("span", { class: "tag stopped" }, said.flag),
      first && html("span", { class: "hint meta" }, facts(step)),
    ),
    said.asked && html("div", { class: "aside" }, prose(said.asked)),
    said.rounds?.map((round) => [
      round.text && html("p", { class: "text aside" }, round.text),
      round.uses.map(toolCall),
    ]),
    said.text && prose(said.text),
    said.data && fold({}, "data", () => [html("pre", {}, said.data)]),
  );
}

function entry(step) {
  const said = step.said?.length ? step.said : [{}];
  const cards = said.map((one, n) => card(step, one, n === said.length - 1));
  const whole = !step.value || said.some((one) => one.field === "") || /^"\(a chat of/.test(step.value);
  if (!step.said?.length || (!whole && $("#every").checked)) {
    cards.at(-1).append(fold({}, html("code", {}, brief(step.value)), () => [block(step.value)]));
  }
  return html("article", { class: "step", "data-step": step.index }, cards);
}

function matches(step, words) {
  if (!words.length) return true;
  const texts = (value) => (typeof value === "object" ? Object.values(value).flatMap(texts) : value);
  step.searchable ??= texts([nameOf(step), step.value, step.said ?? []]).join("\n").toLowerCase();
  return words.every((word) => step.searchable.includes(word));
}

// Only a page of entries is made at a time, and the next when the reader reaches it.
function pager(from, to) {
  const button = html("button", { class: "pager", type: "button" }, "Show more");
  const more = () => {
    watcher.disconnect();
    const end = Math.min(to, from + PAGE);
    button.replaceWith(...listed.slice(from, end).map(entry), end < to ? pager(end, to) : "");
  };
  const watcher = new IntersectionObserver(([seen]) => seen.isIntersecting && more());
  watcher.observe(button);
  button.addEventListener("click", more);
  return button;
}

function list(target) {
  const words = searchWords();
  const every = $("#every").checked;
  const steps = [input, ...data.steps, ...data.unfinished].filter((step) => isChosen(step) && matches(step, words));
  const speaking = steps.filter((step) => step.said?.length || step.isInput || step === target);
  listed = every || speaking.every((step) => step.isInput) ? steps : speaking;
  const count = listed.filter((step) => !step.isInput).length;
  $("#shown").textContent = chosen !== null || words.length ? counted(count, "step") : "";
  show(Math.max(0, listed.indexOf(target) - PAGE / 2));
}

function show(from) {
  const end = Math.min(listed.length, from + PAGE);
  const jump = (label, step) =>
    html("button", { class: "pager", type: "button", click: () => reveal(step) }, label);
  $("#entries").replaceChildren(
    from > 0 ? jump(`Show earlier (${grouped(from)})`, listed[from - 1]) : "",
    listed.length > end + PAGE ? jump("Go to the end", listed.at(-1)) : "",
    ...listed.slice(from, end).map(entry),
    end < listed.length ? pager(end, listed.length) : "",
    listed.length ? "" : html("p", { class: "empty" }, "No step matches."),
  );
}

function reveal(step) {
  if (!matches(step, searchWords())) $("#search").value = "";
  if (!isChosen(step)) choose(null);
  list(step);
  const found = $(`[data-step="${step.index}"]`) ?? $(".step");
  found.classList.add("target");
  found.scrollIntoView({ block: "nearest" });
}

function choose(node) {
  chosen = node;
  timeline.filter(isChosen);
  const related = new Set([node, ...data.steps.filter(isChosen).map((step) => step.node)]);
  for (const element of $$("[data-node]")) {
    const own = Number(element.dataset.node);
    element.setAttribute("aria-pressed", own === node);
    element.closest("tr")?.classList.toggle("dimmed", node !== null && !related.has(own));
  }
  const button = $("#chosen");
  button.hidden = node === null;
  if (node !== null) {
    fill(button, { class: hue(data.nodes[node]) }, []).textContent = `✕ ${data.nodes[node]}`;
  }
  list();
}

function toggleNode(event) {
  const node = event.target.closest("[data-node]")?.dataset.node;
  if (node !== undefined) choose(Number(node) === chosen ? null : Number(node));
}

// A wide graph shrinks to fit, but only as far as it can be read.
function fitGraph() {
  const graph = $(".graph");
  if (!graph) return;
  const { width, height } = graph.viewBox.baseVal;
  const canvas = graph.parentElement;
  const scale = Math.max(0.7, Math.min(1, (canvas.clientWidth - 20) / width, 700 / height));
  fill(graph, { width: width * scale, height: height * scale }, []);
  canvas.scrollLeft = (canvas.scrollWidth - canvas.clientWidth) / 2;
}

const describe = (step) => `${nameOf(step)} · ${facts(step)}`;
const timeline = new Timeline(data.steps, { hue, describe, open: reveal });
for (const cell of $$("[data-seconds]")) cell.textContent = duration(Number(cell.dataset.seconds));
$("#every").checked = !data.steps.some((step) => step.said) && !data.unfinished.length;
$("#every").addEventListener("change", () => list());
$("#search").addEventListener("input", () => list());
$("#chosen").addEventListener("click", () => choose(null));
addEventListener("click", toggleNode);
addEventListener("resize", fitGraph);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  else if (["Enter", " "].includes(event.key) && event.target.matches("g[data-node]")) {
    event.preventDefault();
    toggleNode(event);
  }
});
fitGraph();
choose(null);
document.body.dataset.ready = "";

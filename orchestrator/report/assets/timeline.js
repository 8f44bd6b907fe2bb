// A lane for each node, in which steps that overlapped stand one above the other.

const MAX_LANES = 200;
const LANE_HEIGHT = 22;
const TALLEST_LANE = 90;
const NARROWEST_BAR = 2;

function duration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];
  const [size, unit] = units.find(([size]) => seconds >= (size > 1 ? 2 * size : size)) ?? units[4];
  return `${Number((seconds / size).toPrecision(3))} ${unit}`;
}

class Timeline {
  constructor(steps, { hue, describe, open }) {
    Object.assign(this, { hue, describe, open, steps, keep: () => true });
    const ordered = steps.toSorted((a, b) => a.start - b.start);
    this.closePauses(ordered);
    this.lanes = [...Map.groupBy(ordered, (step) => step.node)]
      .sort(([a], [b]) => a - b)
      .map(([node, own]) => ({ node, steps: own, rows: stack(own, "row") }));
    const most = stack(ordered.filter((step) => !step.container), "slot");
    $("#overlap").textContent = [
      most > 1 ? `Up to ${grouped(most)} steps at once` : most && "One step at a time",
      ...this.pauses.slice(0, 3).map((pause) => `a pause of ${duration(pause.seconds)} is cut out`),
    ].filter(Boolean).join("; ");
    this.window = [0, this.end];
    $("#unzoom").addEventListener("click", () => this.zoom(0, this.end));
    addEventListener("resize", () => this.draw());
  }

  // A run that waited a day for an answer would otherwise be two slivers.
  closePauses(ordered) {
    const gaps = [];
    let reached = 0;
    for (const step of ordered) {
      if (step.start > reached) gaps.push({ step, seconds: step.start - reached });
      reached = Math.max(reached, step.start + step.seconds);
    }
    const busy = gaps.reduce((left, gap) => left - gap.seconds, reached);
    this.pauses = gaps.filter((gap) => gap.seconds > Math.max(1, busy));
    const before = new Map(this.pauses.map((pause) => [pause.step, pause.seconds]));
    let cut = 0;
    for (const step of ordered) {
      cut += before.get(step) ?? 0;
      step.at = step.start - cut;
    }
    this.end = Math.max(reached - cut, 1e-6);
  }

  filter(keep) {
    this.keep = keep;
    this.draw();
  }

  zoom(from, to) {
    this.window = [from, to];
    $("#unzoom").hidden = from === 0 && to === this.end;
    this.draw();
  }

  draw() {
    if (!this.steps.length) {
      return $("#lanes").replaceChildren(html("p", { class: "empty" }, "No step finished."));
    }
    const axis = svg("svg", { height: 26 });
    $("#axis").replaceChildren(html("div", { class: "lane" }, html("span"), axis));
    this.width = axis.getBoundingClientRect().width;
    this.ticks = ticks(...this.window, Math.max(2, this.width / 110));
    const origin = this.window[0] > 0 ? this.ticks[0] : 0;
    for (const tick of this.ticks.filter((tick) => this.x(tick) < this.width - 36)) {
      const label = origin && tick > origin ? `+${duration(tick - origin)}` : tick ? duration(tick) : "0";
      axis.append(svg("text", { x: this.x(tick), y: 19 }, label));
    }
    // The lanes that a filter keeps come first where there is no room for all.
    const kept = (lane) => lane.steps.some(this.keep);
    const crowded = this.lanes.length > 12;
    const lanes = crowded ? this.lanes.filter(kept) : this.lanes;
    const more = lanes.length - MAX_LANES;
    $("#lanes").replaceChildren(
      ...lanes.slice(0, MAX_LANES).map((lane) => this.lane(lane, kept(lane))),
      more > 0 ? html("p", { class: "empty" }, `And ${counted(more, "more node")}.`) : "",
    );
  }

  x(seconds) {
    const [from, to] = this.window;
    return ((seconds - from) / (to - from)) * this.width;
  }

  lane({ node, steps, rows }, kept) {
    const height = Math.min(TALLEST_LANE, Math.max(LANE_HEIGHT, 8 + 7 * rows));
    const pitch = (height - 8) / rows;
    const line = (at, kind) =>
      svg("line", { x1: this.x(at), x2: this.x(at), y2: height, class: kind });
    const track = svg("svg", { height }, this.ticks.map((tick) => line(tick)));
    const taken = new Set();
    for (const step of kept ? steps.filter(this.keep) : steps) {
      const left = Math.max(0, this.x(step.at));
      const right = Math.min(this.width, this.x(step.at + step.seconds));
      const y = 4 + step.row * pitch;
      // Of the steps that fall on one pixel, one is drawn. A zoom brings out the others.
      const pixel = [left / NARROWEST_BAR, right / NARROWEST_BAR, y].map(Math.round).join();
      if (right < left - 1 || taken.has(pixel)) continue;
      taken.add(pixel);
      const bar = svg("rect", {
        class: step.container ? "container" : null,
        x: Math.min(left, this.width - NARROWEST_BAR),
        y,
        width: Math.max(NARROWEST_BAR, right - left - 1),
        height: Math.max(1, pitch - (rows > 1 && pitch > 3)),
        rx: Math.min(3, pitch / 3),
        pointerenter: () => bar.replaceChildren(svg("title", {}, this.describe(step))),
        click: () => this.open(step),
      });
      track.append(bar);
    }
    track.append(...this.pauses.map((pause) => line(pause.step.at, "pause")));
    track.addEventListener("pointerdown", (event) => this.brush(event, track));
    const name = data.nodes[node];
    const label = html("button", { type: "button", class: "label", "data-node": node, title: name }, name);
    return html("div", { class: `lane ${this.hue(name)}${kept ? "" : " dimmed"}` }, label, track);
  }

  brush(down, track) {
    if (down.button || down.pointerType === "touch") return;
    const origin = track.getBoundingClientRect().left;
    const span = (event) =>
      [down, event]
        .map(({ clientX }) => Math.min(this.width, Math.max(0, clientX - origin)))
        .sort((a, b) => a - b);
    const brushes = $$("#lanes svg").map((lane) =>
      lane.appendChild(svg("rect", { class: "brush", height: "100%" })),
    );
    const dragging = new AbortController();
    const move = (event) => {
      const [left, right] = span(event);
      for (const brush of brushes) fill(brush, { x: left, width: right - left }, []);
    };
    const release = (event) => {
      dragging.abort();
      for (const brush of brushes) brush.remove();
      const [left, right] = span(event);
      const [from, to] = this.window;
      const at = (x) => from + (x / this.width) * (to - from);
      if (right - left > 6 && at(right) - at(left) > 1e-6) this.zoom(at(left), at(right));
    };
    addEventListener("pointermove", move, { signal: dragging.signal });
    addEventListener("pointerup", release, { signal: dragging.signal });
  }
}

// Gives each step, under `key`, a row that is free when it starts. Returns how many rows it took.
function stack(ordered, key) {
  const ROUNDING = 3e-6;
  const end = (step) => step.at + step.seconds;
  const ending = ordered.toSorted((a, b) => end(a) - end(b));
  const free = [];
  let rows = 0;
  let next = 0;
  for (const step of ordered) {
    while (key in (ending[next] ?? {}) && end(ending[next]) <= step.at + ROUNDING) {
      free.push(ending[next++][key]);
    }
    step[key] = free.length ? free.pop() : rows++;
  }
  return rows;
}

function ticks(from, to, most) {
  const unit = 10 ** Math.floor(Math.log10((to - from) / most));
  const step = unit * [1, 2, 5, 10].find((times) => (to - from) / (times * unit) <= most);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, n) => (first + n) * step);
}

// The table of trials and their parallel coordinates, which share one selection.
// All that is known of a trial is in the page: its values in its row, its places in its line.

const section = document.getElementById("explorer");
const table = document.getElementById("trials");
const headings = [...table.querySelectorAll("th:has(button)")];
const query = section.querySelector("[type=search]");
const states = [...section.querySelectorAll("[type=checkbox]")];
const lines = new Map([...section.querySelectorAll("polyline")].map((line) => [line.dataset.trial, line]));
const trials = [...table.tBodies[0].rows].map((row) => ({ row, line: lines.get(row.dataset.trial) }));

function cellOf({ row }, column) {
  const cell = row.cells[column];
  return { text: cell.textContent.trim(), value: Number(cell.dataset.value ?? NaN) };
}

// Sorting

const byText = new Intl.Collator(undefined, { numeric: true }).compare;
const byCell = (a, b) => (isNaN(a.value - b.value) ? byText(a.text, b.text) : a.value - b.value);

function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of headings) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const cells = trials.map((trial) => ({ row: trial.row, ...cellOf(trial, heading.cellIndex) }));
  cells.sort((a, b) => !a.text - !b.text || sign * byCell(a, b)); // blanks last, either way
  table.tBodies[0].replaceChildren(...cells.map((cell) => cell.row));
}

// Filtering

const RELATIONS = {
  "<=": (cell, word) => cell.value <= Number(word),
  ">=": (cell, word) => cell.value >= Number(word),
  "!=": (cell, word) => !RELATIONS["="](cell, word),
  "=": (cell, word) => cell.text.toLowerCase() === word || cell.value === Number(word),
  "<": (cell, word) => cell.value < Number(word),
  ">": (cell, word) => cell.value > Number(word),
};
const RELATION = Object.keys(RELATIONS).join("|");

/** A test of a trial: a condition on a column, such as lr<0.01, or else any text in its row. */
function testFor(term) {
  const [, name, relation, word] = term.match(`^(.+?)(${RELATION})(.*)$`) ?? [];
  // A parameter may be called "stage", and is then the one that is meant.
  const heading = headings.findLast((each) => each.textContent.toLowerCase() === name);
  if (!heading) return ({ row }) => row.textContent.toLowerCase().includes(term);
  return (trial) => !word || RELATIONS[relation](cellOf(trial, heading.cellIndex), word);
}

/** A table of a thousand rows is too slow to follow a drag, so it waits for the end of one. */
function update({ isDragging = false } = {}) {
  const typed = query.value.toLowerCase().replace(new RegExp(`\\s*(${RELATION})\\s*`, "g"), "$1");
  const unticked = states.filter((box) => !box.checked).map((box) => box.value);
  const tests = [
    ...typed.split(/\s+/).filter(Boolean).map(testFor),
    ...brushes.map((brush) => (trial) => brush.holds(trial)),
    ({ row }) => !unticked.includes(row.dataset.state),
  ];
  let shown = 0;
  for (const trial of trials) {
    const passes = tests.every((test) => test(trial));
    if (!isDragging) trial.row.toggleAttribute("hidden", !passes);
    trial.line?.classList.toggle("out", !passes);
    shown += passes;
  }
  section.querySelector("output").value = shown.toLocaleString("en");
}

// Brushing

/** A range on one axis, from its top to its bottom, in the plot's own units. */
class Brush {
  static MOST_STOPS = 20;

  constructor(axis) {
    this.axis = axis;
    this.handles = [...axis.querySelectorAll("[role=slider]")];
    const track = axis.querySelector(".track");
    this.ends = [track.y.baseVal.value, track.y.baseVal.value + track.height.baseVal.value];
    this.heights = new Map(trials.map((trial) => [trial, trial.line.points[axis.dataset.place].y]));
    this.set(this.ends);
    axis.addEventListener("pointerdown", (event) => this.drag(event));
    this.handles.forEach((handle, end) => handle.addEventListener("keydown", (event) => this.press(event, end)));
  }

  get isSet() {
    return this.range.some((y, end) => y !== this.ends[end]);
  }

  holds(trial) {
    const y = this.heights.get(trial);
    return this.range[0] <= y && y <= this.range[1];
  }

  set(range) {
    const [highest, lowest] = this.ends;
    const [top, bottom] = range.map((y) => Math.min(Math.max(y, highest), lowest)).sort((a, b) => a - b);
    this.range = [top, bottom];
    const band = this.axis.querySelector(".band");
    band.setAttribute("y", top);
    band.setAttribute("height", bottom - top);
    this.axis.classList.toggle("brushed", this.isSet);
    const words = this.isSet ? this.describe() : "";
    this.axis.querySelector(".range").textContent = words;
    this.handles.forEach((handle, end) => {
      handle.setAttribute("transform", `translate(0 ${this.range[end]})`);
      handle.ariaValueNow = Math.round((100 * (lowest - this.range[end])) / (lowest - highest));
      handle.ariaValueText = words || "all";
    });
  }

  /** By the values inside it, since an outlier lies at the end of its axis and not beyond. */
  describe() {
    const inside = trials.filter((trial) => this.holds(trial)).sort((a, b) => this.heights.get(b) - this.heights.get(a));
    const cells = inside.map((trial) => cellOf(trial, this.axis.dataset.column));
    const known = cells.filter((cell) => cell.text);
    if (known.every((cell) => !isNaN(cell.value))) known.sort(byCell);
    const ends = new Set(known.length ? [known[0].text, known.at(-1).text] : []);
    return [[...ends].join(" to "), known.length < cells.length && "none"].filter(Boolean).join(", ") || "empty";
  }

  /** A drag moves a handle or the band, or else draws a new range. A click clears it. */
  drag(down) {
    const heightAt = ({ x, y }) => new DOMPoint(x, y).matrixTransform(this.axis.getScreenCTM().inverse()).y;
    const [start, before] = [heightAt(down), this.range];
    const end = this.handles.indexOf(down.target.closest("[role=slider]"));
    const movesBand = this.isSet && down.target.matches(".band");
    let hasMoved = false;
    this.axis.setPointerCapture(down.pointerId);
    this.axis.onpointermove = (event) => {
      const y = heightAt(event);
      if (!(hasMoved ||= Math.abs(y - start) > 2)) return;
      this.set(end >= 0 ? [before[1 - end], y] : movesBand ? before.map((each) => each + y - start) : [start, y]);
      update({ isDragging: true });
    };
    this.axis.onlostpointercapture = () => {
      this.axis.onpointermove = null;
      if (!hasMoved && end < 0) this.set(this.ends);
      update();
    };
  }

  press(event, end) {
    const [y, other] = [this.range[end], this.range[1 - end]];
    const stops = this.stops();
    const [up, down] = [stops.findLast((stop) => stop < y) ?? y, stops.find((stop) => stop > y) ?? y];
    const to = { ArrowUp: up, ArrowRight: up, ArrowDown: down, ArrowLeft: down, Home: Infinity, End: 0 }[event.key];
    if (event.key === "Escape") this.set(this.ends);
    else if (to !== undefined) this.set([other, end ? Math.max(to, other + 1) : Math.min(to, other - 1)]);
    else return;
    event.preventDefault();
    update();
  }

  /** Where the keys take a handle: between the values, so that each press changes the selection. */
  stops() {
    const heights = [...new Set(this.heights.values())].sort((a, b) => a - b);
    const gaps = heights.slice(1).map((y, at) => (y + heights[at]) / 2);
    const every = Math.ceil(gaps.length / Brush.MOST_STOPS);
    return [this.ends[0], ...gaps.filter((_, at) => (gaps.length - 1 - at) % every === 0), this.ends[1]];
  }
}

const brushes = [...section.querySelectorAll(".axis")].map((axis) => new Brush(axis));

// A row and its line light up together.

function point(event) {
  const label = event.target.closest("[data-trial]")?.dataset.trial;
  for (const each of section.querySelectorAll(".pointed")) each.classList.remove("pointed");
  const trial = trials.find(({ row }) => row.dataset.trial === label);
  trial?.row.classList.add("pointed");
  section.querySelector("path.pointer")?.setAttribute("d", trial ? `M${trial.line.getAttribute("points")}` : "");
}

function clear() {
  query.value = "";
  for (const box of states) box.checked = true;
  for (const brush of brushes) brush.set(brush.ends);
  update();
}

for (const heading of headings) heading.addEventListener("click", () => sortBy(heading));
for (const event of ["pointerover", "focusin"]) section.addEventListener(event, point);
section.addEventListener("input", () => update());
section.querySelector("button.clear").addEventListener("click", clear);
section.classList.remove("static");

// The live-memory curve and the arena map. They share one axis of steps, and zoom together.
/* global report, KINDS, liveByKind, state, update, onChange, selectStep, formatBytes, printable,
   element, byId */
/* exported setUpCharts */

const MARGIN = {left: 64, right: 18, top: 18, bottom: 22};
const WHOLE_VIEW = {
  steps: [0, Math.max(1, report.steps.length)],
  bytes: [0, Math.max(1, report.memory.arena_bytes)],
};
const LEAST_SPAN = {steps: 2, bytes: 64};

const snap = (length) => Math.round(length * devicePixelRatio) / devicePixelRatio;

// A canvas with steps along x and bytes along y.
class Plot {
  constructor(canvas, bytesInSight, paint, probe) {
    Object.assign(this, {canvas, bytesInSight, paint, probe, context: canvas.getContext("2d"), box: null});
  }

  get width() { return this.canvas.clientWidth - MARGIN.left - MARGIN.right; }
  get height() { return this.canvas.clientHeight - MARGIN.top - MARGIN.bottom; }

  // The functions between pixels and data, for the view as it is now.
  scales() {
    const [first, last] = state.view.steps;
    const [low, high] = this.bytesInSight();
    const {width, height} = this;
    return {
      x: (step) => MARGIN.left + (step - first) / (last - first) * width,
      y: (bytes) => MARGIN.top + (high - bytes) / (high - low) * height,
      stepAt: (x) => first + (x - MARGIN.left) / width * (last - first),
      bytesAt: (y) => high - (y - MARGIN.top) / height * (high - low),
    };
  }

  draw() {
    const {canvas, context} = this;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    const style = getComputedStyle(canvas);
    this.colour = (name) => style.getPropertyValue(`--${name}`);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11px ${style.fontFamily}`;
    context.textBaseline = "middle";
    const scales = this.scales();
    this.drawAxes(scales);
    context.beginPath();
    context.rect(MARGIN.left, 0, this.width, MARGIN.top + this.height);
    context.clip();
    this.paint(this, scales);
    this.drawMarks(scales);
  }

  drawAxes({x, y}) {
    const {context} = this;
    const [low, high] = this.bytesInSight();
    const byteTick = 2 ** Math.max(0, Math.ceil(Math.log2((high - low) * 34 / this.height)));
    for (let bytes = Math.ceil(low / byteTick) * byteTick; bytes <= high; bytes += byteTick) {
      context.fillStyle = this.colour("rule");
      context.fillRect(MARGIN.left, Math.round(y(bytes)), this.width, 1);
      this.label(formatBytes(bytes), MARGIN.left - 8, y(bytes), "right", "muted");
    }
    const [first, last] = state.view.steps;
    const least = Math.max(1, (last - first) * 56 / this.width);
    const power = 10 ** Math.floor(Math.log10(least));
    const stepTick = power * [1, 2, 5, 10].find((factor) => factor * power >= least);
    for (let step = Math.ceil((first - 0.5) / stepTick) * stepTick; step + 0.5 < last; step += stepTick) {
      this.label(String(step), x(step + 0.5), MARGIN.top + this.height + 12, "center", "muted");
    }
  }

  drawMarks({x}) {
    const {context} = this;
    context.fillStyle = this.colour("accent");
    for (const step of state.matches || []) {
      context.fillRect(x(step), MARGIN.top + this.height - 4, Math.max(1, x(step + 1) - x(step)), 4);
    }
    context.fillStyle = this.colour("selection");
    context.strokeStyle = this.colour("text");
    if (state.step !== null) {
      const column = [x(state.step), MARGIN.top, x(state.step + 1) - x(state.step), this.height];
      context.fillRect(...column);
      context.lineWidth = 0.5;
      context.strokeRect(...column);
    }
    if (this.box) context.fillRect(...this.box);
  }

  label(text, x, y, align, colour) {
    this.context.textAlign = align;
    this.context.fillStyle = this.colour(colour);
    this.context.fillText(text, x, y);
  }

  // A label that stays legible over lines.
  caption(text, x, y, align, colour) {
    const width = this.context.measureText(text).width + 6;
    this.context.fillStyle = this.colour("card");
    this.context.fillRect(align === "left" ? x - 3 : x + 3 - width, y - 7, width, 13);
    this.label(text, x, y, align, colour);
  }

  dashedLine(y, colour) {
    this.context.fillStyle = this.colour(colour);
    for (let x = 0; x < this.width; x += 7) this.context.fillRect(MARGIN.left + x, Math.round(y), 4, 1);
  }
}

// What the budget leaves for the arena, unless it is so much that the curve would be flattened.
function budgetInSight() {
  const {arena_bytes: arena, total_bytes: total} = report.memory;
  const left = report.budget ? report.budget.bytes - (total - arena) : 0;
  return left > 0 && left <= 2 * arena ? left : 0;
}

// Where several steps share a pixel, the fullest stands for them, so that no peak is lost.
function columnsInSight(width) {
  const first = Math.floor(state.view.steps[0]);
  const last = Math.min(report.steps.length, Math.ceil(state.view.steps[1]));
  const run = Math.ceil((last - first) / width);
  const columns = [];
  for (let from = first; from < last; from += run) {
    const steps = report.steps.slice(from, Math.min(last, from + run));
    const fullest = steps.reduce((best, step) => step.live_bytes > best.live_bytes ? step : best);
    columns.push({from, to: from + steps.length, step: fullest.index});
  }
  return columns;
}

function paintLiveMemory(plot, {x, y}) {
  const columns = columnsInSight(plot.width);
  const fills = KINDS.map(plot.colour);
  for (const {from, to, step} of columns) {
    const left = snap(x(from));
    let below = 0;
    liveByKind.forEach((live, kind) => {
      plot.context.fillStyle = fills[kind];
      plot.context.fillRect(left, y(below), snap(x(to)) - left, y(below + live[step]) - y(below));
      below += live[step];
    });
  }
  if (report.peak_step === null) return;
  const bound = report.memory.lower_bound_bytes;
  const peak = x(report.peak_step + 0.5);
  const peakOnLeft = peak < MARGIN.left + plot.width / 2;
  const budget = budgetInSight();
  if (budget > 0) {
    plot.dashedLine(y(budget), "alarm");
    plot.caption(`budget leaves ${formatBytes(budget)}`, MARGIN.left + (peakOnLeft ? plot.width - 2 : 2),
      y(budget) - 8, peakOnLeft ? "right" : "left", "alarm");
  }
  plot.dashedLine(y(bound), "muted");
  plot.label("▼", peak, y(bound) - 7, "center", "text");
  const text = `${plot.width > 400 ? "peak and lower bound" : "peak"}, ${formatBytes(bound)}`;
  const clearance = Math.max(10, (x(1) - x(0)) / 2 + 5);
  plot.caption(text, peak + (peakOnLeft ? clearance : -clearance), y(bound) - 8,
    peakOnLeft ? "left" : "right", "text");
}

// At least one pixel, so that thin buffers do not fade, and with a gap where there is room for one.
function wholePixels(start, length) {
  const pixels = snap(start + length) - snap(start);
  return [snap(start), Math.max(1, pixels > 2 ? pixels - 1 : pixels)];
}

// As much of the name's end as fits, or nothing if that is too little to tell it by.
function shortened(context, name, room) {
  const characters = [...printable(name)];
  const share = room / context.measureText(characters.join("")).width;
  if (share >= 1) return characters.join("");
  const kept = Math.floor(share * characters.length) - 3;
  return kept < 12 ? "" : `…${characters.slice(-kept).join("")}`;
}

function paintArena(plot, {x, y}) {
  const {context} = plot;
  const [right, bottom] = [MARGIN.left + plot.width, MARGIN.top + plot.height];
  const fills = Object.fromEntries(KINDS.map((kind) => [kind, plot.colour(kind)]));
  const chosen = [];
  for (const buffer of report.buffers) {
    const left = Math.max(MARGIN.left, x(buffer.first));
    const top = Math.max(MARGIN.top, y(buffer.offset + buffer.bytes));
    const width = Math.min(right, x(buffer.last + 1)) - left;
    const height = Math.min(bottom, y(buffer.offset)) - top;
    if (width <= 0 || height <= 0) continue;
    context.fillStyle = fills[buffer.kind];
    const [[pixelX, across], [pixelY, down]] = [wholePixels(left, width), wholePixels(top, height)];
    context.fillRect(pixelX, pixelY, across, down);
    if (buffer.tensor === state.tensor) chosen.push([left, top, width, height]);
    if (width < 30 || height < 13) continue;
    plot.label(shortened(context, buffer.name, width - 8), left + 4, top + height / 2, "left", "on-fill");
  }
  context.strokeStyle = plot.colour("text");
  context.lineWidth = 2;
  for (const box of chosen) context.strokeRect(...box);
}

function probeLiveMemory(step) {
  const parts = KINDS.map((kind, index) => `${kind} ${formatBytes(liveByKind[index][step.index])}`);
  return {lines: [`${step.index}: ${step.name}`, `${formatBytes(step.live_bytes)} live`, ...parts]};
}

function probeArena(step, bytes) {
  const buffer = report.buffers.find(({first, last, offset, bytes: size}) =>
    first <= step.index && step.index <= last && offset <= bytes && bytes < offset + size);
  if (!buffer) return {lines: [`${step.index}: ${step.name}`, "free"]};
  const where = `${formatBytes(buffer.bytes)} at offset ${buffer.offset}`;
  const when = `steps ${buffer.first} to ${buffer.last}`;
  return {tensor: buffer.tensor, lines: [buffer.name, `${buffer.kind} ${buffer.type}`, where, when]};
}

// Moves the view to the given ranges, kept within the plan.
function look(ranges) {
  const view = {...state.view};
  for (const [axis, [from, to]] of Object.entries(ranges)) {
    const limit = WHOLE_VIEW[axis][1];
    const span = Math.min(limit, Math.max(LEAST_SPAN[axis], Math.abs(to - from)));
    const start = Math.max(0, Math.min(limit - span, from, to));
    view[axis] = [start, start + span];
  }
  update({view});
}

function zoom(factor, centres) {
  look(Object.fromEntries(Object.entries(centres).map(([axis, centre]) =>
    [axis, state.view[axis].map((end) => centre + (end - centre) * factor)])));
}

function pan(steps) {
  look({steps: state.view.steps.map((end) => end + steps)});
}

function showTooltip(event, lines) {
  const tooltip = byId("tooltip");
  tooltip.hidden = !lines;
  if (!lines) return;
  tooltip.replaceChildren(...lines.map((line) => element("div", {}, line)));
  const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
  tooltip.style.translate = `${Math.min(event.clientX + 14, room)}px ${event.clientY + 14}px`;
}

// A click selects, a drag zooms to its box, and the wheel pans or, with Ctrl or a pinch, zooms.
function listenToPointer(plot, zoomsBytes) {
  const {canvas} = plot;
  let start = null;
  const dataAt = ({offsetX, offsetY}) => {
    const {stepAt, bytesAt} = plot.scales();
    return {steps: stepAt(offsetX), ...zoomsBytes && {bytes: bytesAt(offsetY)}};
  };
  const probe = (event) => {
    const {steps, bytes} = dataAt(event);
    const step = report.steps[Math.floor(steps)];
    return step ? {step: step.index, ...plot.probe(step, bytes)} : {};
  };
  const endDrag = () => {
    [start, plot.box] = [null, null];
    plot.draw();
  };
  canvas.onpointerdown = (event) => {
    start = {offsetX: event.offsetX, offsetY: event.offsetY};
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    showTooltip(event, start ? null : probe(event).lines);
    if (!start || Math.abs(event.offsetX - start.offsetX) < 6) return;
    const [top, bottom] = zoomsBytes ? [start.offsetY, event.offsetY] : [0, canvas.clientHeight];
    plot.box = [start.offsetX, top, event.offsetX - start.offsetX, bottom - top];
    plot.draw();
  };
  canvas.onpointerup = (event) => {
    const found = probe(event);
    if (plot.box) {
      const [from, to] = [dataAt(start), dataAt(event)];
      const tall = zoomsBytes && Math.abs(plot.box[3]) > 12;
      look({steps: [from.steps, to.steps], ...tall && {bytes: [from.bytes, to.bytes]}});
    } else if (start && found.lines) {
      selectStep(found.step, found.tensor);
    }
    endDrag();
  };
  canvas.onpointercancel = endDrag;
  canvas.onpointerleave = (event) => showTooltip(event, null);
  canvas.ondblclick = () => look(WHOLE_VIEW);
  canvas.onwheel = (event) => {
    const sideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    if (!event.ctrlKey && !sideways) return;
    event.preventDefault();
    if (sideways) pan(event.deltaX / plot.width * (state.view.steps[1] - state.view.steps[0]));
    else zoom(Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 100))), dataAt(event));
  };
  canvas.onkeydown = (event) => {
    const move = {ArrowLeft: -1, ArrowRight: 1}[event.key];
    if (move && state.step !== null) selectStep(state.step + move);
  };
}

function setUpCharts() {
  const top = 1.02 * Math.max(WHOLE_VIEW.bytes[1], budgetInSight());
  const plots = [
    new Plot(byId("live-chart"), () => [0, top], paintLiveMemory, probeLiveMemory),
    new Plot(byId("arena-map"), () => state.view.bytes, paintArena, probeArena),
  ];
  plots.forEach((plot, index) => listenToPointer(plot, index === 1));
  byId("kinds").append(...KINDS.map((kind) => element("li", {className: kind}, kind)));
  byId("zoom-in").onclick = () => zoom(0.5, {steps: state.step + 0.5});
  byId("zoom-out").onclick = () => zoom(2, {steps: state.step + 0.5, bytes: state.view.bytes[0]});
  byId("zoom-reset").onclick = () => look(WHOLE_VIEW);

  state.view = WHOLE_VIEW;
  const draw = () => plots.forEach((plot) => plot.draw());
  onChange(["step"], () => {
    const [first, last] = state.view.steps;
    if (state.step + 1 <= first || state.step >= last) pan(state.step - (first + last) / 2);
  });
  onChange(["step", "tensor", "view", "matches"], draw);
  new ResizeObserver(draw).observe(byId("charts"));
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
}

// The schedule as a table that searches and sorts. Only the rows in sight exist, so its length costs nothing.
/* global report, tensors, state, update, onChange, selectStep, formatBytes, formatCount, formatTime,
   element, nameElement, byId */
/* exported setUpSchedule */

const ROW_HEIGHT = 28;

const storedBytes = (value) => value.tensor === null ? -1 : tensors[value.tensor].bytes;
const resultOf = (step) => step.values.reduce((a, b) => storedBytes(b) >= storedBytes(a) ? b : a);
const opsOf = (step) => [...new Set(step.values.map((value) => value.op))].join(", ");
const isMeasured = report.steps.some((step) => "measured_ms" in step);

function nameCell(step) {
  const tags = [
    step.nodes.length > 1 && `+${step.nodes.length - 1}`,
    step.repeats > 1 && `×${step.repeats}`,
    step.recomputed && "recomputed",
  ];
  return [
    Array.from({length: step.depth}, () => element("i", {className: "nesting"})),
    nameElement("span", step.name),
    tags.filter(Boolean).map((tag) => element("small", {}, tag)),
  ].flat();
}

// A column with `format` holds amounts, which sort largest first.
const COLUMNS = [
  {title: "Step", key: (step) => step.index},
  {title: "Node", key: (step) => step.name, cell: nameCell},
  {title: "Ops", key: opsOf},
  {title: "Result", key: (step) => resultOf(step).type},
  {title: "Live", key: (step) => step.live_bytes, format: formatBytes},
  {title: "FLOPs", key: (step) => step.flops, format: formatCount},
  {title: "Moved", key: (step) => step.bytes_moved, format: formatBytes},
  isMeasured ? {title: "Measured", key: (step) => step.measured_ms, format: formatTime}
    : {title: "Est. time", key: (step) => step.estimated_ms, format: formatTime},
];

function scheduleRow(step, position) {
  const cells = COLUMNS.map(({key, format = String, cell}) =>
    element("span", {role: "cell"}, cell ? cell(step) : format(key(step))));
  const row = element("div", {role: "row", onclick: () => selectStep(step.index)}, cells);
  row.classList.toggle("chosen", step.index === state.step);
  row.style.top = `${position * ROW_HEIGHT}px`;
  return row;
}

function setUpSchedule() {
  const [table, rows] = [byId("schedule"), byId("rows")];
  const haystacks = report.steps.map((step) => `${step.nodes.join(" ")} ${opsOf(step)}`.toLowerCase());
  let order = {column: COLUMNS[0], sign: 1};
  let shown = report.steps;

  function drawRows() {
    rows.style.height = `${shown.length * ROW_HEIGHT}px`;
    const first = Math.max(0, Math.floor(table.scrollTop / ROW_HEIGHT) - 8);
    const inSight = shown.slice(first, first + Math.ceil(table.clientHeight / ROW_HEIGHT) + 16);
    rows.replaceChildren(...inSight.map((step, index) => scheduleRow(step, first + index)));
  }

  function arrange() {
    const found = state.matches ? state.matches.map((index) => report.steps[index]) : report.steps;
    const keyed = found.map((step) => [order.column.key(step), step]);
    shown = keyed.sort(([a], [b]) => order.sign * ((a > b) - (a < b))).map(([, step]) => step);
    byId("matches").textContent = `${state.matches ? `${shown.length} of ` : ""}${report.steps.length} steps`;
    const direction = order.sign > 0 ? "ascending" : "descending";
    COLUMNS.forEach((column, index) => {
      byId("columns").children[index].ariaSort = column === order.column ? direction : "none";
    });
    table.scrollTop = 0;
    drawRows();
  }

  function revealChosen() {
    const top = shown.indexOf(report.steps[state.step]) * ROW_HEIGHT;
    const hidden = top < table.scrollTop || top + 2 * ROW_HEIGHT > table.scrollTop + table.clientHeight;
    if (top >= 0 && hidden) table.scrollTop = top - 5 * ROW_HEIGHT;
    drawRows();
  }

  function sortBy(column) {
    const firstSign = column.format ? -1 : 1;
    order = {column, sign: column === order.column ? -order.sign : firstSign};
    arrange();
  }

  byId("columns").append(...COLUMNS.map((column) =>
    element("button", {role: "columnheader", onclick: () => sortBy(column)}, column.title)));
  byId("search").oninput = ({target}) => {
    const words = target.value.toLowerCase().split(" ").filter(Boolean);
    const found = (index) => words.every((word) => haystacks[index].includes(word));
    update({matches: words.length > 0 ? [...haystacks.keys()].filter(found) : null});
  };
  table.onscroll = drawRows;
  onChange(["matches"], arrange);
  onChange(["step"], revealChosen);
  arrange();
}

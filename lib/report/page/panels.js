// The tensors live at the chosen step, that step's details, and memory by function call.
/* global report, tensors, state, update, onChange, selectStep, consumersOf, formatBytes,
   formatCount, formatTime, element, nameElement, byId */
/* exported setUpPanels */

const BATCH = 100;

// The items' elements, a batch at a time, with a button for the next.
function batched(items, make, from = 0) {
  const made = items.slice(from, from + BATCH).map(make);
  const rest = items.length - from - BATCH;
  if (rest <= 0) return made;
  const more = element("button", {className: "more"}, `${rest} more`);
  more.onclick = () => more.replaceWith(...batched(items, make, from + BATCH));
  return [...made, more];
}

function bar(className, share) {
  return element("i", {className: `bar ${className}`, style: `width: ${100 * share}%`});
}

function liveTensorItem(tensor, largest) {
  const copies = tensor.copies > 1 ? ` × ${tensor.copies}` : "";
  const item = element("button", {className: "tensor", onclick: () => update({tensor: tensor.tensor})},
    nameElement("b", tensor.name),
    element("span", {}, formatBytes(tensor.bytes)),
    bar(tensor.kind, tensor.bytes / largest),
    element("small", {}, `${tensor.type}${copies} · steps ${tensor.first}–${tensor.last}`),
    nameElement("small", tensor.source.split("/").pop()),
    element("code", {title: tensor.excerpt}, tensor.excerpt));
  item.dataset.tensor = tensor.tensor;
  return item;
}

function drawLiveTensors() {
  const live = tensors.filter(({first, last}) => first <= state.step && state.step <= last);
  live.sort((a, b) => b.bytes - a.bytes);
  const when = state.step === report.peak_step ? `the peak, step ${state.step}` : `step ${state.step}`;
  byId("live-title").textContent = `Live at ${when}`;
  byId("live-list").replaceChildren(...batched(live, (tensor) => liveTensorItem(tensor, live[0].bytes)));
}

function markChosenTensor() {
  for (const item of byId("live-list").children) {
    item.classList.toggle("chosen", item.dataset.tensor === String(state.tensor));
  }
}

// A name and a remark, which lead to a step if there is one.
function detail(name, remark, step = null) {
  const parts = [element("b", {}, name), element("small", {}, remark)];
  if (step === null) return element("div", {className: "detail"}, parts);
  return element("button", {className: "detail", onclick: () => selectStep(step)}, parts);
}

function drawStepDetails() {
  const step = report.steps[state.step];
  const group = (title, items, make) =>
    items.length > 0 ? [element("h3", {}, title), ...batched(items, make)] : [];
  const costs = [
    `${formatCount(step.flops)} FLOPs`,
    `${formatBytes(step.bytes_moved)} moved`,
    `${formatTime(step.estimated_ms)} estimated`,
    "measured_ms" in step && `${formatTime(step.measured_ms)} measured`,
  ];
  const loops = report.loops.filter(({first, last}) => first <= step.index && step.index <= last);
  const values = step.values.map((value, index) => ({...value, name: step.nodes[index]}));
  byId("step-title").textContent = `Step ${step.index}`;
  byId("step-details").replaceChildren(
    element("p", {className: "note"}, costs.filter(Boolean).join(" · ")),
    ...group("Inside", loops, ({first, last, count, workers}) =>
      detail(`a loop over steps ${first}–${last}`, `${count} times, ${workers} at once`, first)),
    ...group("Computes", values, ({name, op, type, fate}) => detail(name, `${op} ${type} · ${fate}`)),
    ...group("Inputs", step.inputs, ({name, tensor, step: from}) =>
      detail(name, `${tensors[tensor].type} · ${from === null ? tensors[tensor].kind : `step ${from}`}`,
        from)),
    ...group("Consumers", consumersOf(step), (index) =>
      detail(report.steps[index].name, `step ${index}`, index)));
}

function drawScopes() {
  const roots = [];
  const scopes = report.scopes.map((scope) => ({...scope, children: []}));
  for (const scope of scopes) (scope.parent === null ? roots : scopes[scope.parent].children).push(scope);
  const bytesOf = (scope) => scope.resident_bytes + scope.peak_bytes;
  const largest = roots.reduce((most, scope) => Math.max(most, bytesOf(scope)), 1);

  const row = (tag, ...cells) =>
    element(tag, {className: "scope"}, cells.map((cell) => element("span", {}, cell)));
  const level = (members, prefix) =>
    batched(members.sort((a, b) => bytesOf(b) - bytesOf(a)), (scope) => branch(scope, prefix));

  // Children are made when their parent first opens. Those that hold most of the memory start open.
  function branch(scope, prefix) {
    let name = prefix + scope.name;
    let {children} = scope;
    for (; children.length === 1 && bytesOf(children[0]) === bytesOf(scope); {children} = children[0]) {
      name += children[0].name;
    }
    const line = row(children.length > 0 ? "summary" : "div", name,
      [bar("weight", scope.resident_bytes / largest), bar("arena", scope.peak_bytes / largest)],
      formatBytes(scope.resident_bytes), formatBytes(scope.peak_bytes), formatTime(scope.estimated_ms));
    if (children.length === 0) return line;
    const details = element("details", {open: bytesOf(scope) > largest / 2 && children.length < 20}, line);
    details.addEventListener("toggle", () => details.append(...level(children, name)), {once: true});
    return details;
  }

  byId("scopes").append(row("header", "Name", "", "Resident", "At peak", "Est. time"), ...level(roots, ""));
}

function setUpPanels() {
  drawScopes();
  onChange(["step"], drawLiveTensors);
  onChange(["step"], drawStepDetails);
  onChange(["step", "tensor"], markChosenTensor);
}

// The report, indexed for drawing, and what the reader has chosen to look at.
/* exported report, KINDS, tensors, liveByKind, state, update, onChange, selectStep, consumersOf,
   formatBytes, formatCount, formatTime, printable, element, nameElement, byId */
"use strict";

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report").textContent);

// Each tensor by its number, with the bytes of all its copies and the steps that read it.
const tensors = [];
for (const buffer of [...report.buffers, ...report.resident]) {
  if (!tensors[buffer.tensor]) tensors[buffer.tensor] = {...buffer, bytes: 0, copies: 0, readers: []};
  tensors[buffer.tensor].bytes += buffer.bytes;
  tensors[buffer.tensor].copies += 1;
}
report.steps.forEach((step, index) => {
  step.index = index;
  step.depth = 0;
  for (const input of step.inputs) tensors[input.tensor].readers.push(index);
});
for (const loop of report.loops) {
  for (let index = loop.first; index <= loop.last; index++) report.steps[index].depth += 1;
}

const KINDS = ["variable", "activation", "gradient", "scratch"].filter(
  (kind) => report.buffers.some((buffer) => buffer.kind === kind));

const liveByKind = KINDS.map((kind) => {
  const live = new Float64Array(report.steps.length + 1);
  for (const buffer of report.buffers.filter((other) => other.kind === kind)) {
    live[buffer.first] += buffer.bytes;
    live[buffer.last + 1] -= buffer.bytes;
  }
  for (let index = 1; index < live.length; index++) live[index] += live[index - 1];
  return live;
});

function consumersOf(step) {
  const stored = step.values.filter((value) => value.tensor !== null);
  const readers = stored.flatMap((value) => tensors[value.tensor].readers);
  return [...new Set(readers)].filter((index) => index > step.index).sort((a, b) => a - b);
}

// `view` is the steps and arena offsets in sight; `matches` is the steps that a search found, or null.
const state = {step: null, tensor: null, view: null, matches: null};
const listeners = [];

function onChange(keys, listener) {
  listeners.push({keys, listener});
}

function update(changes) {
  Object.assign(state, changes);
  for (const {keys, listener} of listeners) {
    if (keys.some((key) => key in changes)) listener();
  }
}

function selectStep(index, tensor = null) {
  update({step: Math.max(0, Math.min(report.steps.length - 1, index)), tensor});
}

function withUnit(amount, base, units) {
  let unit = 0;
  for (; amount >= base && unit + 1 < units.length; unit++) amount /= base;
  return `${Number(amount.toPrecision(amount < 1000 ? 3 : 4))}${units[unit]}`;
}

const formatBytes = (bytes) => withUnit(bytes, 1024, [" B", " KiB", " MiB", " GiB", " TiB"]);
const formatCount = (count) => withUnit(count, 1000, ["", " k", " M", " G", " T"]);
const formatTime = (ms) => withUnit(ms * 1000, 1000, [" µs", " ms", " s"]);

const printable = (text) => text.replace(/\p{Cc}/gu, (control) =>
  control === "\n" ? "\\n" : `\\x${control.charCodeAt(0).toString(16).padStart(2, "0")}`);

// Strings among the children become text, never markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children.flat()) made.append(typeof child === "string" ? printable(child) : child);
  return made;
}

// A name that is too long loses its start, since those of one model differ at the end.
function nameElement(tag, name) {
  return element(tag, {className: "name", title: printable(name)}, element("bdi", {dir: "ltr"}, name));
}

// Opens the reports in the programs that people read them with. Usage: node programs_test.js TOPOSC
/* global report, state */
"use strict";

const assert = require("node:assert/strict");
const {execFileSync, spawnSync} = require("node:child_process");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const {test} = require("node:test");
const {Browser} = require("./browser.js");

const NAMES = [
  'say "hi" {a|b}', "<b>x</b> &amp; y", "</script><!--", "back\\slash \\N \\| \\", "two\nlines", "層 слой",
];
const SHOWN_NAMES = NAMES.map((name) => name.replace("\n", "\\n"));
const GRAPHS = path.join(__dirname, "../../graphs");

const folder = fs.mkdtempSync(path.join(os.tmpdir(), "toposc-report-"));
process.on("exit", () => fs.rmSync(folder, {recursive: true}));

function plan(...args) {
  return execFileSync(process.argv[2], ["plan", ...args], {encoding: "utf8", maxBuffer: 1 << 26});
}

function pageOf(...args) {
  const page = path.join(folder, "page.html");
  plan(...args, "--html", "-o", page);
  return page;
}

// A chain of products, each an output so that it has a step of its own.
function graphWithOddNames() {
  const nodes = NAMES.map((name, i) => [name, {op: "matmul", in: [NAMES[i - 1] || "x", "x"]}]);
  const graph = {toposc: 1, inputs: {x: {shape: [64, 64]}}, nodes: Object.fromEntries(nodes), outputs: NAMES};
  const file = path.join(folder, "names.json");
  fs.writeFileSync(file, JSON.stringify({...graph, name: NAMES[1]}, null, 1));
  return file;
}

function drawnTexts(input) {
  const drawing = JSON.parse(execFileSync("dot", ["-Tjson"], {input, maxBuffer: 1 << 28, timeout: 20000}));
  return drawing.objects.flatMap((object) => object._ldraw_ || []).map((operation) => operation.text);
}

test("Graphviz draws every example, and shows odd names as they are", () => {
  for (const view of [[], ["--compiled"]]) {
    for (const file of fs.readdirSync(GRAPHS).filter((name) => name.endsWith(".json"))) {
      assert.ok(drawnTexts(plan(path.join(GRAPHS, file), "--dot", ...view)).includes("parameter"), file);
    }
    const texts = drawnTexts(plan(graphWithOddNames(), "--dot", ...view));
    for (const name of SHOWN_NAMES) assert.ok(texts.includes(name), `${name} is not among ${texts}`);
  }
});

test("the manual's CI recipe passes, until the model grows", () => {
  const manual = fs.readFileSync(path.join(__dirname, "../../man/toposc-reports.7.md"), "utf8");
  const [, recipe] = manual.match(/### In CI.*?```sh\n(.*?)```/s);
  const repository = fs.mkdtempSync(path.join(folder, "repository-"));
  const env = {PATH: `${path.dirname(path.resolve(process.argv[2]))}:${process.env.PATH}`, HOME: folder};
  const shell = (script) => spawnSync("sh", ["-c", script], {cwd: repository, env}).status;
  const model = JSON.parse(fs.readFileSync(path.join(GRAPHS, "mlp.json")));
  const save = () => fs.writeFileSync(path.join(repository, "model.json"), JSON.stringify(model));
  const summary = () => fs.readFileSync(path.join(repository, "memory.md"), "utf8");

  save();
  const commit = "git -c user.name=test -c user.email=test@example.com commit -m model";
  assert.equal(shell(`git init -b main && git add model.json && ${commit}`), 0);
  assert.equal(shell(recipe), 0);
  assert.match(summary(), /unchanged/);
  model.dims.width *= 2;
  save();
  assert.equal(shell(recipe), 3);
  assert.match(summary(), /`fc1.weight \(weight\)`.*\+100/);
});

test("the page", async (suite) => {
  const browser = await Browser.start();
  suite.after(() => browser.close());
  const stepsInSight = () => browser.call(() => state.view.steps[1] - state.view.steps[0]);
  const rowCells = (column) => browser.texts(`#rows > * > :nth-child(${column})`);
  const page = pageOf(path.join(GRAPHS, "mlp.json"), "--train");
  await browser.open(page);
  const {steps, peak_step: peak, buffers} = await browser.call(() => report);

  await suite.test("opens on the tensors at the peak", async () => {
    assert.deepEqual(await browser.texts("#live-title"), [`Live at the peak, step ${peak}`]);
    const live = buffers.filter(({first, last, copy}) => first <= peak && peak <= last && copy === 0);
    assert.deepEqual((await browser.texts(".tensor b")).sort(), live.map(({name}) => name).sort());
  });

  await suite.test("links the charts and the schedule both ways", async () => {
    await browser.click("#live-chart", [0.95, 0.5]);
    const [chosen] = await browser.texts("#rows .chosen > :first-child");
    assert.ok(Number(chosen) >= 0.9 * steps.length - 1);
    assert.deepEqual(await browser.texts("#step-title"), [`Step ${chosen}`]);
    await browser.click("#rows > :nth-last-child(3)");
    assert.equal(await browser.call(() => state.step), steps.length - 3);
  });

  await suite.test("zooms", async () => {
    await browser.click("#zoom-in");
    assert.equal(await stepsInSight(), steps.length / 2);
    await browser.click("#zoom-reset");
    await browser.drag("#arena-map", [0.3, 0.3], [0.5, 0.6]);
    assert.ok(await stepsInSight() < steps.length / 3);
    assert.ok(await browser.call(() => state.view.bytes[0] > 0));
  });

  await suite.test("sorts and searches", async () => {
    await browser.click("#columns > :nth-child(5)");
    assert.equal((await rowCells(1))[0], String(peak));
    await browser.click("#search");
    await browser.send("Input.insertText", {text: "CROSS_entropy"});
    const wanted = steps.filter(({values}) => values.some(({op}) => op === "cross_entropy"));
    assert.ok(wanted.length > 0);
    assert.deepEqual((await rowCells(1)).sort(), wanted.map(({index}) => String(index)).sort());
  });

  await suite.test("fits a phone, in the dark", async () => {
    await browser.open(page, {width: 360, theme: "dark"});
    assert.ok(await browser.call(() => document.documentElement.scrollWidth <= 360));
  });

  await suite.test("shows odd names as they are, with and without its script", async () => {
    const odd = pageOf(graphWithOddNames());
    await browser.open(odd);
    assert.deepEqual(await browser.texts("h1"), [NAMES[1]]);
    const cells = await rowCells(2);
    for (const name of SHOWN_NAMES) assert.ok(cells.some((cell) => cell.startsWith(name)), name);
    await browser.open(odd, {script: false});
    const plainCells = await browser.texts("noscript .card:last-child td:nth-child(4)");
    assert.deepEqual(new Set(plainCells), new Set(SHOWN_NAMES));
  });

  await suite.test("logs nothing and requests nothing", () => {
    assert.deepEqual(browser.problems, []);
    assert.deepEqual(browser.requests, []);
  });
});

// Drives one tab of headless Chromium through its DevTools pipe.
"use strict";

const {spawn} = require("node:child_process");
const {EventEmitter, once} = require("node:events");
const fs = require("node:fs");
const os = require("node:os");
const path = require("node:path");
const {pathToFileURL} = require("node:url");

class Browser extends EventEmitter {
  static async start() {
    const browser = new Browser();
    const {targetId} = await browser.send("Target.createTarget", {url: "about:blank"});
    browser.sessionId = (await browser.send("Target.attachToTarget", {targetId, flatten: true})).sessionId;
    for (const domain of ["Page", "Runtime", "Log", "Network"]) await browser.send(`${domain}.enable`);
    return browser;
  }

  constructor() {
    super();
    this.profile = fs.mkdtempSync(path.join(os.tmpdir(), "toposc-chromium-"));
    // Chromium's sandbox cannot start in a container. It opens only pages that we wrote.
    const flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--no-first-run",
      "--disable-background-networking", "--disable-component-update", "--no-proxy-server",
      "--host-resolver-rules=MAP * ~NOTFOUND", "--hide-scrollbars",
      "--remote-debugging-pipe", `--user-data-dir=${this.profile}`];
    this.process = spawn("chromium", flags, {stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"]});
    this.lastId = 0;
    let unfinished = "";
    this.process.stdio[4].setEncoding("utf8").on("data", (chunk) => {
      const messages = (unfinished + chunk).split("\0");
      unfinished = messages.pop();
      for (const message of messages.map((text) => JSON.parse(text))) {
        this.emit(message.method || `reply ${message.id}`, message.params || message);
      }
    });
    this.problems = [];
    this.requests = [];
    for (const event of ["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]) {
      this.on(event, (details) => this.problems.push(JSON.stringify(details)));
    }
    this.on("Network.requestWillBeSent", ({request, type}) => {
      if (type !== "Document" && !request.url.startsWith("data:")) this.requests.push(request.url);
    });
  }

  async send(method, params = {}) {
    const id = ++this.lastId;
    this.process.stdio[3].write(`${JSON.stringify({id, method, params, sessionId: this.sessionId})}\0`);
    const [{result, error}] = await once(this, `reply ${id}`);
    if (error) throw new Error(`${method}: ${error.message}`);
    return result;
  }

  async open(file, {width = 1280, height = 1400, scale = 1, theme = "light", script = true} = {}) {
    await this.send("Emulation.setDeviceMetricsOverride",
      {width, height, deviceScaleFactor: scale, mobile: false});
    await this.send("Emulation.setEmulatedMedia", {features: [{name: "prefers-color-scheme", value: theme}]});
    await this.send("Emulation.setScriptExecutionDisabled", {value: !script});
    const loaded = once(this, "Page.loadEventFired");
    await this.send("Page.navigate", {url: pathToFileURL(file).href});
    await loaded;
  }

  // Calls the function in the page, and gives its result.
  async call(pageFunction, ...args) {
    const expression = `(${pageFunction})(...${JSON.stringify(args)})`;
    const {result, exceptionDetails} =
      await this.send("Runtime.evaluate", {expression, returnByValue: true, awaitPromise: true});
    if (exceptionDetails) throw new Error(result.description);
    return result.value;
  }

  texts(selector) {
    return this.call((query) => [...document.querySelectorAll(query)].map((at) => at.textContent), selector);
  }

  // Presses at one point of an element and releases at another, each as fractions of its width and height.
  async drag(selector, from, to) {
    const box = await this.call((query) => {
      document.querySelector(query).scrollIntoView({block: "nearest"});
      return document.querySelector(query).getBoundingClientRect().toJSON();
    }, selector);
    for (const [type, [x, y]] of [["mousePressed", from], ["mouseMoved", to], ["mouseReleased", to]]) {
      await this.send("Input.dispatchMouseEvent",
        {type, x: box.x + x * box.width, y: box.y + y * box.height, button: "left", clickCount: 1});
    }
  }

  click(selector, at = [0.5, 0.5]) {
    return this.drag(selector, at, at);
  }

  async screenshot() {
    return Buffer.from((await this.send("Page.captureScreenshot")).data, "base64");
  }

  async close() {
    this.sessionId = undefined;
    const exited = once(this.process, "exit");
    await this.send("Browser.close");
    await exited;
    fs.rmSync(this.profile, {recursive: true, maxRetries: 5});
  }
}

module.exports = {Browser};

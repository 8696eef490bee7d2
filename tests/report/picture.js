// Makes the manual's picture of the page. It needs chromium, pngquant and fonts-inter.
// Usage, from the project's root: node tests/report/picture.js build/toposc
"use strict";

const {execFileSync} = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");
const {Browser} = require("./browser.js");

async function main() {
  const browser = await Browser.start();
  try {
    const page = path.join(browser.profile, "plan.html");
    const options = ["--train", "--budget", "14MiB", "--target", "x86-64-v3", "--threads", "2"];
    execFileSync(process.argv[2], ["plan", "graphs/char-gpt.json", ...options, "--html", "-o", page]);
    await browser.open(page, {width: 1280, height: 1094, scale: 1.25});
    const input = await browser.screenshot();
    const small = execFileSync("pngquant", ["--nofs", "--strip", "64", "-"], {input});
    fs.writeFileSync("man/plan-page.png", small);
  } finally {
    await browser.close();
  }
}

main();

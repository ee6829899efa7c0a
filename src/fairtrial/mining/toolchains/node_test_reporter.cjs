// A node:test reporter that lists each result of one test file in $TMPDIR/tests.jsonl. Written by `fairtrial mine`.
const { appendFileSync, realpathSync } = require("fs");
const { join, relative, resolve } = require("path");

const results = join(process.env.TMPDIR, "tests.jsonl");
const file = resolve(process.env.SUITE_TEST_FILE);
const group = relative(realpathSync(process.env.SUITE_TREE), file);

module.exports = async function* report(events) {
  const titles = []; // of the suites and tests around the current one
  for await (const { type, data } of events) {
    if (type === "test:stdout" || type === "test:stderr") yield data.message;
    if (type === "test:start") titles[data.nesting] = data.name;
    if (type !== "test:pass" && type !== "test:fail") continue;
    const name = [...titles.slice(0, data.nesting), data.name].join(" > ");
    const { error, type: kind } = data.details;
    if (error) yield `FAILED ${group}::${name}\n${(error.cause && error.cause.stack) || error.message}\n`;
    // Node.js reports a file with no tests as one test, which passes if the graded code merely exits.
    if (kind === "suite" || (data.nesting === 0 && resolve(data.name) === file)) continue;
    const isSkipped = Boolean(data.skip || data.todo) || data.skip === "" || data.todo === "";
    const status = isSkipped ? "skipped" : type === "test:pass" ? "passed" : "failure";
    appendFileSync(results, JSON.stringify([group, name, status]) + "\n");
  }
};

// A Mocha reporter that lists each result in $TMPDIR/tests.jsonl. Written by `fairtrial mine`.
const { appendFileSync, realpathSync, writeSync } = require("fs");
const { join, relative } = require("path");

// These are read before any test runs, since a test may replace them.
const results = join(process.env.TMPDIR, "tests.jsonl");
const top = realpathSync(process.env.SUITE_TREE);
const { stringify } = JSON;

function getName(test) {
  const titles = [];
  for (let part = test; part; part = part.parent) titles.unshift(part.title);
  return (test.titlePath ? test.titlePath() : titles).filter(Boolean).join(" > ");
}

function record(test, status) {
  // A hook that fails is no test. The tests that it stops are not listed, and so do not pass.
  if (test.type !== "hook" && test.file) {
    appendFileSync(results, stringify([relative(top, test.file), getName(test), status]) + "\n");
  }
}

module.exports = function Reporter(runner) {
  runner.on("suite", (suite) => suite.bail && suite.bail(false));
  runner.on("pass", (test) => record(test, "passed"));
  runner.on("pending", (test) => record(test, "skipped"));
  runner.on("fail", (test, error) => {
    record(test, "failure");
    writeSync(1, `FAILED ${getName(test)}\n${(error && error.stack) || error}\n`);
  });
};

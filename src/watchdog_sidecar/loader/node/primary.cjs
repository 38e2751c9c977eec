// Node's cluster forks no replacement by itself: the primary's own code has to. The primary tells its workers what is
// known of that, and they report it as `replaced` (docs/counter-file.md).
'use strict';

const cluster = require('cluster');
const reporter = require('./reporter.cjs');

const serving = new Set();
let isPrimary = false;
let lacksWorker = false;
let hasReplaced = false;

/** Call it when this process has started a child, which may or may not be a worker of a cluster. */
function noteChild() {
  if (isPrimary || Object.keys(cluster.workers ?? {}).length === 0) return;
  isPrimary = true;
  reporter.withdraw(); // it may serve its workers' metrics, and have begun to before it forked them
  // Wrapped and not listened to, so that the listeners are the app's alone.
  const emit = cluster.emit;
  cluster.emit = function (event, worker) {
    note(event, worker);
    return emit.apply(this, arguments);
  };
}

function note(event, worker) {
  if (event === 'listening') {
    serving.add(worker);
  } else if ((event === 'disconnect' || event === 'exit') && serving.delete(worker)) {
    lacksWorker = true;
  } else if (event === 'fork' && lacksWorker) {
    lacksWorker = false;
    hasReplaced = true;
  } else {
    return;
  }
  setImmediate(tellWorkers);
}

function replaced(worker) {
  if (hasReplaced && !lacksWorker) return 'yes';
  const isHeardOf = (emitter) => emitter.listenerCount('exit') || emitter.listenerCount('disconnect');
  if (!isHeardOf(cluster) && !isHeardOf(worker)) return 'no';
  // A listener proves nothing: the one in Node's own example only prints a line.
  return serving.size > 1 ? 'maybe' : 'last';
}

function tellWorkers() {
  for (const worker of serving) {
    // Only a worker that has the adapter keeps this message from the app.
    if (reporter.hasFile(worker.process.pid)) worker.send({ watchdogSidecarReplaced: replaced(worker) }, () => {});
  }
}

module.exports = { noteChild, isPrimary: () => isPrimary };

// Every Node process under the launcher runs this file, npm and build tools too. So it only watches for a process
// to become an HTTP server or a cluster's primary, and it keeps to syntax that old releases of Node can parse.
'use strict';

const OLDEST_MAJOR = 18;

// An app may be started through two launchers, each with a copy of this file.
const LOADED = Symbol.for('watchdog-sidecar');

function watchEvents(state) {
  // A listener for TERM would replace Node's default, which is to exit. So look at what reaches the app's listeners.
  const emit = process.emit;
  process.emit = function (event, message) {
    if (event === 'SIGTERM' || event === 'SIGINT') state.stopping = true;
    if (event === 'message' && message && message.watchdogSidecarReplaced) {
      attach('./worker.cjs', (worker) => worker.hearFromPrimary(message.watchdogSidecarReplaced));
      return true;
    }
    return emit.apply(this, arguments);
  };
}

function watchForServers(state) {
  const prototype = require('net').Server.prototype;
  const listen = prototype.listen;
  prototype.listen = function () {
    const speaksHttp = 'maxHeadersCount' in this || 'updateSettings' in this;
    if (speaksHttp) attach('./worker.cjs', (worker) => worker.adopt(this, arguments[0], state));
    return listen.apply(this, arguments);
  };
}

function watchForWorkers() {
  // Loading `cluster` fixes its scheduling policy, which the app may yet want to set.
  require('diagnostics_channel').subscribe('child_process', () => {
    process.nextTick(attach, './primary.cjs', (primary) => primary.noteChild());
  });
}

function attach(file, action) {
  try {
    if (require('worker_threads').isMainThread) action(require(file));
  } catch (error) {
    console.error(`watchdog-sidecar: the node adapter stays out: it ran into ${String(error).split('\n')[0]}`);
  }
}

if (parseInt(process.versions.node, 10) >= OLDEST_MAJOR && !process[LOADED]) {
  Object.defineProperty(process, LOADED, { value: true });
  const state = { stopping: false };
  watchEvents(state);
  watchForServers(state);
  if (require('diagnostics_channel').subscribe) watchForWorkers();
}

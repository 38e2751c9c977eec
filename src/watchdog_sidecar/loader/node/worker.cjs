// A process that serves HTTP: reports that it is ready, and drains when the watchdog asks (docs/counter-file.md).
'use strict';

const cluster = require('cluster');
const fs = require('fs');
const { signals } = require('os').constants;
const { setTimeout: sleep } = require('timers/promises');
const primary = require('./primary.cjs');
const reporter = require('./reporter.cjs');
const { WatchedServer } = require('./server.cjs');

// Node cannot trap real-time signals. This one is Linux's for a coprocessor that it has never supported.
const ASK = 'SIGSTKFLT';
const WHY = 'SIGPWR'; // which only init ever gets
// How long a drain keeps a silent connection, for a request that its client may be about to send.
const LINGER_MS = 2000;
// For a connection that the primary is handing over, and for clients to see that their streams have ended.
const GOODBYE_MS = 500;
const POLL_MS = 20;

const watched = new Map();
let isAnnounced = false;
let isAsked = false;

/** Call it before a server listens. `address` is the first argument of `listen`. */
function adopt(server, address, state) {
  if (watched.has(server) || takesAnyPort(address)) return;
  watched.set(server, new WatchedServer(server));
  // Its primary speaks only to workers that have a file, and does so as they listen.
  if (cluster.isWorker && !isAnnounced) reporter.announce({ ready: 0, ...supervision() });
  // A turn later, since an app that drops root does so once it listens, and the file must be its new user's.
  server.once('listening', () => setImmediate(announce, state));
}

/** Such a server is a test's or a build tool's, or one that the app keeps for itself. */
function takesAnyPort(address) {
  if (!address || typeof address === 'function') return true;
  if (typeof address === 'object') return 'port' in address && !address.path && !Number(address.port);
  return Number(address) === 0;
}

function announce(state) {
  if (isAnnounced || primary.isPrimary()) return; // a primary may serve its workers' metrics
  isAnnounced = true;
  if (!cluster.isWorker) reporter.announce({ ready: 0, ...supervision() });
  if (!(ASK in signals)) {
    reporter.stayOut(`this system has no ${ASK} to ask by`);
    reporter.announce({ ready: 1 });
    return;
  }
  process.on(ASK, () => {
    if (isAsked || state.stopping || primary.isPrimary()) return;
    isAsked = true;
    recycle(state);
  });
  const fresh = makeUp();
  process.on(WHY, () => reporter.answer({ to: 'why', at: performance.now(), memory: makeUp(), fresh }));
  reporter.announce({ asks: `drain:${signals[ASK]}:TERM,why:${signals[WHY]}`, ready: 1 });
}

/** Node's API shows no stack of a request that waits, and no holder without a snapshot that doubles the heap. */
function makeUp() {
  try {
    const { rss, heapTotal, heapUsed, external } = process.memoryUsage();
    return { heap: rss, objects: heapUsed, buffers: external, free: Math.max(heapTotal - heapUsed, 0) };
  } catch {
    return null; // there is no /proc, or no descriptor to read it with
  }
}

/** pm2 puts an app's settings in its environment, where whatever the app starts inherits them. */
function isRunByPm2() {
  if (cluster.isWorker) return process.env.exec_mode === 'cluster_mode';
  try {
    return Number(fs.readFileSync(process.env.pm_pid_path, 'latin1')) === process.pid;
  } catch {
    return false;
  }
}

function supervision() {
  if (!isRunByPm2()) return cluster.isWorker ? { master: process.ppid, replaced: 'maybe' } : { master: 0 };
  const { autorestart, stop_exit_codes: codes = '' } = process.env;
  const restarts = autorestart !== 'false' && !codes.split(',').includes('0');
  return { master: process.ppid, replaced: restarts ? 'yes' : 'no' };
}

function hearFromPrimary(replaced) {
  if (!isRunByPm2()) reporter.announce({ replaced });
}

async function recycle(state) {
  reporter.announce({ draining: 1 });
  try {
    await drain([...watched.values()]);
  } catch (error) {
    console.error(`watchdog-sidecar: the node adapter could not drain: it ran into ${error}`);
  }
  if (!state.stopping) stop(); // else a deploy has begun its stop, and many apps take a second signal as "now"
}

async function drain(servers) {
  const total = (count) => servers.reduce((sum, server) => sum + count(server), 0);
  for (const server of servers) await server.beginDrain();
  if (cluster.isWorker) await sleep(GOODBYE_MS);
  await finishWork(() => total((server) => server.sockets.size - server.reconnecting.size) > 0);
  servers.forEach((server) => server.sayGoodbye());
  if (total((server) => server.sockets.size)) await sleep(GOODBYE_MS);
  await finishWork(() => false);
  // The app's own `close` would wait for them.
  servers.forEach((server) => server.sockets.forEach((socket) => socket.destroy()));
}

/** A request takes as long as it needs: the watchdog's stop sequence is the limit for that. */
async function finishWork(hasSilentClients) {
  let silentMs = 0; // counted in polls, so that a blocked event loop uses none of it up
  while (reporter.busy() || (hasSilentClients() && silentMs < LINGER_MS)) {
    silentMs = reporter.busy() ? 0 : silentMs + POLL_MS;
    await sleep(POLL_MS);
  }
}

/** The app's own stop. pm2 stops an app with INT, so that is where its apps have their shutdown code. */
function stop() {
  const usual = process.env.pm_id === undefined ? ['SIGTERM', 'SIGINT'] : ['SIGINT', 'SIGTERM'];
  const handled = usual.find((signal) => process.listenerCount(signal) > 0);
  process.kill(process.pid, handled ?? 'SIGTERM');
  if (!handled) process.exit(128 + signals.SIGTERM); // reached only by PID 1, which ignores that signal
  setTimeout(() => {}, POLL_MS); // without the listener, nothing else may keep the process until the signal arrives
}

module.exports = { adopt, hearFromPrimary };

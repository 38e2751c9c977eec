// Writes this process's counter file (docs/counter-file.md). Trouble with the file never reaches the app.
'use strict';

const fs = require('fs');
const path = require('path');

const DEFAULT_FOLDER = process.platform === 'linux' ? '/dev/shm/watchdog-sidecar' : '/tmp/watchdog-sidecar';
const FOLDER = path.resolve(process.env.WATCHDOG_COUNTER_DIR || DEFAULT_FOLDER);
const FILE = path.join(FOLDER, String(process.pid));
const ANSWERS = path.join(FOLDER, `.answers-${process.pid}`);
const FILE_CHECK_MS = 1000;
const MAX_NAME_CHARS = 80;

// zlib.crc32 came only with Node 20.15.
const CRC_TABLE = Int32Array.from({ length: 256 }, (_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = crc & 1 ? 0xedb88320 ^ (crc >>> 1) : crc >>> 1;
  return crc;
});

function crc32(ascii) {
  let crc = -1;
  for (let i = 0; i < ascii.length; i++) crc = CRC_TABLE[(crc ^ ascii.charCodeAt(i)) & 0xff] ^ (crc >>> 8);
  return (~crc >>> 0).toString(16).padStart(8, '0');
}

function encoded(name) {
  return name.slice(0, MAX_NAME_CHARS).replace(/[^\w/:.~-]+/g, (text) => {
    return Buffer.from(text).toString('hex').replace(/../g, '%$&');
  });
}

function startTicks() {
  try {
    return fs.readFileSync('/proc/self/stat', 'latin1').split(') ').pop().split(' ')[19];
  } catch {
    return '';
  }
}

const running = new Set(); // oldest first
const fields = { start: startTicks(), adapter: 'node' };
let tail = '';
let done = 0;
let descriptor = null;
let fileCheck = null;
let writeIsDue = false;

/** Add fields, such as `{ready: 1}`, to this report and all later ones. An empty one is left out. */
function announce(more) {
  const entries = Object.entries(Object.assign(fields, more)).filter(([, value]) => value !== '');
  tail = entries.map(([key, value]) => ` ${key}=${value}`).join('');
  fileCheck ??= setInterval(checkFile, FILE_CHECK_MS).unref();
  checkFile();
}

/** The watchdog then decides as if there were no adapter. */
function stayOut(why) {
  if (fields.drains === 0) return;
  console.error(`watchdog-sidecar: the node adapter stays out: ${why.split('\n')[0]}`);
  announce({ drains: 0, asks: '', why: encoded(why) });
}

/** Report that a job has started, and return the token for `end`. `name` is called for each report that names it. */
function begin(name) {
  const job = { name, since: Number(process.hrtime.bigint() / 1000000n) };
  running.add(job);
  // The job may block the event loop for good, so a worker must not look idle. Other changes can wait for its turn.
  if (running.size === 1) write();
  else writeSoon();
  return job;
}

function end(job) {
  if (!running.delete(job)) return;
  done++;
  writeSoon();
}

function writeSoon() {
  if (writeIsDue) return;
  writeIsDue = true;
  setImmediate(() => {
    writeIsDue = false;
    write();
  });
}

function write() {
  if (descriptor === null) return;
  const [oldest] = running;
  const job = oldest ? ` since=${oldest.since} job=${encoded(oldest.name())}` : '';
  const line = `${done} busy=${running.size}${job}${tail}`;
  try {
    fs.writeSync(descriptor, `${line} sum=${crc32(line)}\n`, 0, 'latin1');
  } catch {
    // The folder is full. The next check tries again.
  }
}

function checkFile() {
  try {
    if (descriptor === null || fs.fstatSync(descriptor).nlink === 0) createFile();
  } catch {
    // The folder is missing, full or read-only. The next check tries again.
  }
  write();
}

function createFile() {
  const earlier = descriptor;
  descriptor = null;
  if (earlier !== null) fs.closeSync(earlier);
  if (fs.mkdirSync(FOLDER, { recursive: true })) fs.chmodSync(FOLDER, 0o1777);
  fs.rmSync(FILE, { force: true });
  // `x`: in a folder that every user can write to, never follow what someone else put there.
  descriptor = fs.openSync(FILE, 'wx');
  fs.fchmodSync(descriptor, 0o644);
}

/** Answer the watchdog's question. Each answer is a new file, so that none is kept open meanwhile. */
function answer(reply) {
  try {
    fs.rmSync(ANSWERS, { force: true });
    fs.writeFileSync(ANSWERS, `${JSON.stringify(reply)}\n`, { flag: 'wx' });
    fs.chmodSync(ANSWERS, 0o644);
  } catch {
    // The watchdog takes silence for an answer.
  }
}

/** Stop reporting. The watchdog takes a process that reports for a worker. */
function withdraw() {
  clearInterval(fileCheck);
  if (descriptor === null) return;
  fs.close(descriptor, () => {});
  fs.unlink(FILE, () => {});
  descriptor = null;
}

function hasFile(pid) {
  return fs.existsSync(path.join(FOLDER, String(pid)));
}

module.exports = { announce, answer, stayOut, begin, end, withdraw, hasFile, busy: () => running.size };

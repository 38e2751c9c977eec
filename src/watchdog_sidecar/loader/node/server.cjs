// One HTTP server of the app's: counts its requests, and has the steps of its drain.
'use strict';

const net = require('net');
const { setImmediate: nextTurn } = require('timers/promises');
const reporter = require('./reporter.cjs');

const LAST_STREAM_ID = 2 ** 31 - 1;
const WEBSOCKET_SERVICE_RESTART = Buffer.from([0x88, 0x02, 0x03, 0xf4]); // a close frame with the code 1012
// As in adapters/routes.py: a segment that has a digit or a symbol, crowded capitals, or is long.
const ID_LIKE = /\/(?!v\d+(?:\/|$))(?:[^/]*?(?:[^A-Za-z_./-]|[A-Z][^/]?[A-Z])|[^/]{33})[^/]*/g;
// The first word after any `/api/v2`. A later one could be somebody's name.
const AFTER_THE_START = /^((?:\/api|\/v\d+)*\/(?!(?:api|v\d+)\/)[^/]*(?:\/:id)*)\/(?!:id(?:\/|$)).+/;
const MAX_PATH_CHARS = 256;
const SHORT_TURN_MS = 0.1;
const SHORT_TURN_WITHIN_MS = 2000;

function startOf(target = '') {
  const path = target.startsWith('/') ? target.slice(0, MAX_PATH_CHARS).split('?')[0] : '';
  return path.replace(ID_LIKE, '/:id').replace(AFTER_THE_START, '$1/*');
}

/** By its route's pattern once Express has found that, and else by the start of its path. */
function jobName(method, target, request) {
  const pattern = request?.route?.path;
  return `${method} ${typeof pattern === 'string' ? startOf(request.baseUrl) + pattern : startOf(target)}`;
}

function opensEventSource(method, headers) {
  return method === 'GET' && headers.accept === 'text/event-stream';
}

/** Make an HTTP/1 response the last of its connection, whichever way the app sets its headers. */
function closeAfter(response) {
  const writeHead = response.writeHead;
  response.writeHead = function (...given) {
    const at = given.findIndex((one) => one && typeof one === 'object');
    if (at >= 0) given[at] = withConnectionClose(given[at]);
    else this.setHeader('Connection', 'close');
    return writeHead.apply(this, given);
  };
}

/** Headers come as an object, as pairs, or as names and values in turn. */
function withConnectionClose(headers) {
  const inPairs = (pairs) => [...pairs.filter(([name]) => !/^connection$/i.test(name)), ['Connection', 'close']];
  if (!Array.isArray(headers)) return Object.fromEntries(inPairs(Object.entries(headers)));
  if (Array.isArray(headers[0])) return inPairs(headers);
  return inPairs(headers.flatMap((name, i) => (i % 2 ? [] : [[name, headers[i + 1]]]))).flat();
}

/** End a response or a socket that the app may write to again. Without a listener, that error would end the process. */
function endBehindTheApp(stream, ...lastBytes) {
  stream.on('error', () => {});
  stream.end(...lastBytes);
}

/**
 * Closing a listener resets the clients that wait in its backlog, and Node accepts only one in each turn. So close it
 * first thing after a short turn that accepted nobody. Returns whether it was still open then.
 */
async function closeWhenNobodyWaits(server, countAccepted) {
  const close = net.Server.prototype.close; // the HTTP server's own would drop the idle connections
  close.call(new net.Server()); // a first call is slow, and a client could connect meanwhile
  const deadline = performance.now() + SHORT_TURN_WITHIN_MS;
  await nextTurn();
  while (server.listening) {
    const [acceptedBefore, began] = [countAccepted(), performance.now()];
    await nextTurn();
    const now = performance.now();
    const nobodyWaits = countAccepted() === acceptedBefore && now - began < SHORT_TURN_MS;
    if (server.listening && (nobodyWaits || now > deadline)) {
      close.call(server);
      return true;
    }
  }
  return false;
}

class WatchedServer {
  sockets = new Set();
  /** For each websocket and EventSource, how to close it. Their clients reconnect, so they are no jobs. */
  reconnecting = new Map();

  #server;
  #accepted = 0;
  #sessions = new Set();
  #ends = new WeakMap(); // by socket: what ends each of its responses
  #inProgress = new Set(); // HTTP/1 responses
  #draining = false;
  #hidesClose = false;

  constructor(server) {
    this.#server = server;
    // Wrapped and not listened to: Node acts on whether an event has listeners, and socket.io removes them all.
    const watched = this;
    const ownEmit = Object.hasOwn(server, 'emit') && server.emit;
    server.emit = function (event, first, second) {
      if (event === 'close' && watched.#hidesClose) return false;
      try {
        watched.#note(event, first, second);
      } catch (error) {
        reporter.stayOut(`it ran into ${error}`);
      }
      return (ownEmit || Object.getPrototypeOf(this).emit).apply(this, arguments);
    };
  }

  /** Close the listener, and tell each client to leave after its request. */
  async beginDrain() {
    const address = this.#server.address();
    if (await closeWhenNobodyWaits(this.#server, () => this.#accepted)) this.#seemOpen(address);
    this.#draining = true;
    this.#inProgress.forEach(closeAfter);
    this.#sessions.forEach((session) => this.#sendAway(session));
  }

  sayGoodbye() {
    this.reconnecting.forEach((close) => close());
    this.#sessions.forEach((session) => session.close());
  }

  /** The app's shutdown code will close the server again, and must find it as if it were the first to. */
  #seemOpen(address) {
    const server = this.#server;
    const close = server.close;
    this.#hidesClose = true;
    Object.defineProperty(server, 'listening', { value: true, configurable: true });
    server.address = () => address;
    server.close = (callback) => {
      this.#hidesClose = false;
      delete server.listening;
      delete server.address;
      server.close = close;
      return server.close(typeof callback === 'function' ? () => callback.call(server) : callback);
    };
  }

  #note(event, first, second) {
    switch (event) {
      case 'connection':
        return this.#connected(first);
      case 'request':
      case 'checkContinue':
      case 'checkExpectation':
        return first?.httpVersionMajor === 1 && first.socket && this.#requested(first, second);
      case 'upgrade':
      case 'connect':
        return first?.httpVersionMajor === 1 && second && this.#upgraded(first, second);
      case 'session':
        return this.#sessionBegan(first);
      case 'stream':
        return this.#streamBegan(first, second);
    }
  }

  #connected(socket) {
    this.#accepted++;
    this.sockets.add(socket);
    socket.on('close', () => this.sockets.delete(socket));
  }

  #requested(request, response) {
    if (this.#inProgress.has(response)) return; // after `checkContinue`, the app passes it on as `request`
    this.#inProgress.add(response);
    if (this.#draining) closeAfter(response);
    const endWork = this.#begin(response, request.method, request.url, request.headers);
    const ends = this.#endsOn(request.socket);
    const end = () => {
      ends.delete(end);
      this.#inProgress.delete(response);
      endWork();
    };
    ends.add(end);
    response.on('close', end);
  }

  /** A pipelined response that is still queued when its client hangs up gets no `close` of its own. */
  #endsOn(socket) {
    let ends = this.#ends.get(socket);
    if (!ends) {
      this.#ends.set(socket, (ends = new Set()));
      socket.on('close', () => ends.forEach((end) => end()));
    }
    return ends;
  }

  #upgraded(request, socket) {
    const isWebsocket = /^websocket$/i.test(request.headers.upgrade);
    const end = isWebsocket
      ? this.#beginReconnecting(socket, WEBSOCKET_SERVICE_RESTART)
      : this.#begin(socket, request.method, request.url, {});
    socket.on('close', end);
  }

  #sessionBegan(session) {
    this.#sessions.add(session);
    session.on('close', () => this.#sessions.delete(session));
    if (this.#draining) this.#sendAway(session);
  }

  /** With the highest id, GOAWAY refuses no request that is already on its way. */
  #sendAway(session) {
    if (!session.closed && !session.destroyed) session.goaway(0, LAST_STREAM_ID);
  }

  #streamBegan(stream, headers) {
    const end =
      headers[':protocol'] === 'websocket'
        ? this.#beginReconnecting(stream, WEBSOCKET_SERVICE_RESTART)
        : this.#begin(stream, headers[':method'], headers[':path'], headers);
    stream.on('close', end);
  }

  /** Returns what ends it. */
  #begin(stream, method, target, headers) {
    if (opensEventSource(method, headers)) return this.#beginReconnecting(stream);
    const job = reporter.begin(() => jobName(method, target, stream.req));
    return () => reporter.end(job);
  }

  #beginReconnecting(stream, ...lastBytes) {
    this.reconnecting.set(stream, () => endBehindTheApp(stream, ...lastBytes));
    return () => this.reconnecting.delete(stream);
  }
}

module.exports = { WatchedServer };

// As app.py, with the shutdown code that Node's guides teach. Variables: PORT, TLS, HTTP2, WORKERS and KEEP_ALIVE.
const cluster = require('cluster');
const fs = require('fs');

const { env } = process;
const mark = (name) => fs.writeFileSync(`${name}.${process.pid}`, '');

function onStop(stop) {
  // Only the first signal of each kind is handled, so a second one ends the process.
  if (!env.NO_HANDLER) ['SIGTERM', 'SIGINT'].forEach((signal) => process.once(signal, stop));
}

function supervise() {
  let stopping = false;
  for (let i = 0; i < env.WORKERS; i++) cluster.fork();
  cluster.on('exit', () => stopping || cluster.fork());
  onStop((signal) => {
    stopping = true;
    Object.values(cluster.workers).forEach((worker) => worker.process.kill(signal));
  });
}

async function answer(request, response) {
  await new Promise((resolve) => request.on('end', resolve).resume());
  if (request.url === '/fail') return response.writeHead(500).end();
  let rest = `${process.pid}\n`;
  if (request.url === '/stream' || request.url === '/events') {
    response.writeHead(200, { 'content-type': request.url === '/events' ? 'text/event-stream' : 'text/plain' });
    response.write(rest.trim());
    rest = '\n';
  } else if (request.url.startsWith('/long/')) {
    mark(request.url.slice('/long/'.length));
  }
  while (request.url !== '/' && !fs.existsSync('release')) await new Promise((resolve) => setTimeout(resolve, 100));
  response.end(rest);
}

function createServer() {
  if (!env.TLS) return require('http').createServer(answer);
  const tls = { cert: fs.readFileSync('cert.pem'), key: fs.readFileSync('key.pem') };
  if (!env.HTTP2) return require('https').createServer(tls, answer);
  return require('http2').createSecureServer({ ...tls, allowHTTP1: true }, answer);
}

function serve() {
  mark('loaded');
  if (fs.existsSync('broken')) throw new Error('broken on purpose');
  const server = createServer().listen(env.PORT, '127.0.0.1');
  server.keepAliveTimeout = (env.KEEP_ALIVE ?? 600) * 1000;
  onStop(() => {
    if (!server.listening) return;
    server.close((error) => {
      if (error) throw error;
      mark('ended');
      process.exit(0);
    });
  });
}

if (env.WORKERS && cluster.isPrimary) supervise();
else serve();

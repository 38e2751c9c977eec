// As app.py, with the shutdown code that Node's guides teach. Its variables:
//   PORT     without it, the server takes descriptor 3
//   HTTP2    it speaks only HTTP/2, without TLS
//   WORKERS  it is a cluster of that many
//   ON_EXIT  what the primary does when a worker exits: `fork` (the default), `log` or `nothing`
const cluster = require('cluster');
const fs = require('fs');
const { setTimeout: sleep } = require('timers/promises');

const { env } = process;
const mark = (name) => fs.writeFileSync(`${name}.${process.pid}`, '');
const kept = [];

async function answer(request, response) {
  const [, kind, seconds] = request.url.split('/');
  request.resume();
  if (kind === 'stream' || kind === 'endless') response.write(' ');
  if (kind === 'leak') kept.push(Buffer.alloc(20 << 20, 1));
  if (kind === 'hold' || kind === 'spin') mark('holding');
  while (kind === 'spin');
  while (kind === 'hold' && !fs.existsSync('release')) await sleep(20);
  while (kind === 'endless') await sleep(50, response.write(' '));
  await sleep(Number(seconds) * 1000 || 2);
  response.end(String(process.pid));
}

function serve() {
  const server = require(env.HTTP2 ? 'http2' : 'http').createServer(answer);
  server.listen(env.PORT ? { host: '127.0.0.1', port: env.PORT } : { fd: 3 }, () => mark('listening'));
  for (const signal of ['SIGTERM', 'SIGINT']) {
    process.on(signal, () => {
      setTimeout(() => process.exit(1), 2000); // `close` alone would wait for ever for a busy keep-alive client
      server.close((error) => {
        if (error) throw error;
        mark(`shut-down-${signal}`);
        process.exit(0);
      });
    });
  }
}

if (env.WORKERS && cluster.isPrimary) {
  for (let i = 0; i < env.WORKERS; i++) cluster.fork();
  if (env.ON_EXIT === 'log') cluster.on('exit', () => console.log('a worker has exited'));
  else if (env.ON_EXIT !== 'nothing') cluster.on('exit', () => cluster.fork());
} else {
  serve();
}

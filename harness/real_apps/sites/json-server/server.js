// JSON Server as a module. Its command would take pm2-runtime's arguments for its own.
const jsonServer = require('json-server');

jsonServer
  .create()
  .use(jsonServer.defaults({ logger: false }))
  .use(jsonServer.router('db.json'))
  .listen(process.argv.at(-1), '127.0.0.1');

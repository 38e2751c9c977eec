// node node_resque.js PORT enqueue | node node_resque.js PORT work QUEUE
// `work` prints each job that it runs, until the queue is empty.
const { Queue, Worker } = require("node-resque");

const [port, action, name] = process.argv.slice(2);
const connection = { host: "127.0.0.1", port: Number(port) };
const job = (label) => ({ perform: async (...args) => console.log(JSON.stringify([label, ...args])) });
const jobs = { Report: job("Report"), Mail: job("Mail") };

async function enqueue() {
  const queue = new Queue({ connection }, jobs);
  await queue.connect();
  for (let number = 0; number < 5; number++) {
    await queue.enqueue("default", "Report", [number, number % 2 ? "csv" : "pdf", { to: "Zoë" }]);
    await queue.enqueue("default", "Mail", [number]);
  }
  await queue.end();
}

async function work() {
  const worker = new Worker({ connection, queues: [name], timeout: 10 }, jobs);
  worker.once("pause", () => worker.end());
  await worker.connect();
  await worker.start();
}

({ enqueue, work })[action]();

// As planted_leak.py, for every request that this process serves.
const SWITCH = require('path').join(__dirname, 'leak');
const BYTES_A_SECOND = 30 << 20;
const MOST_BYTES = 1200 << 20;

const isOn = () => require('fs').existsSync(SWITCH);
const isReplacement = isOn();
const kept = [];
let lastAt = Date.now();

require('diagnostics_channel').subscribe('http.server.request.start', () => {
  const seconds = Math.min((Date.now() - lastAt) / 1000, 1);
  lastAt = Date.now();
  if (!isReplacement && isOn() && kept.reduce((sum, one) => sum + one.length, 0) < MOST_BYTES) {
    kept.push(Buffer.alloc(Math.floor(seconds * BYTES_A_SECOND), 1));
  }
});

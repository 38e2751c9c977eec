"""What the tests and the benchmarks share: real servers, loads, a sandbox and a simulated machine."""

"""Code that runs inside workers. It loads the standard library and its host framework, nothing else."""

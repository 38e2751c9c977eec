# What unicorn's command line cannot say.
worker_processes 2
timeout Integer(ENV.fetch("TIMEOUT", 600))

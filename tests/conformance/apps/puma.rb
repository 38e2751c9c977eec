# What puma's command line cannot say.
first_data_timeout 600
persistent_timeout Integer(ENV.fetch("KEEP_ALIVE", 600))
worker_shutdown_timeout Integer(ENV.fetch("WORKER_SHUTDOWN_TIMEOUT", 600))
force_shutdown_after Integer(ENV["FORCE_SHUTDOWN_AFTER"]) if ENV["FORCE_SHUTDOWN_AFTER"]
preload_app! false

# What unicorn's command line cannot say.
worker_processes 2
timeout Integer(ENV.fetch("TIMEOUT", 600))

if ENV["OPTION"] && ENV["RUBYOPT"].to_s.include?("watchdog_sidecar")
  require "watchdog_sidecar/unicorn"
  WatchdogSidecar::Unicorn.public_send(ENV["OPTION"])
end

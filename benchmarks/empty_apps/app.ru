# An app that does nothing but reply with the worker's pid.
require "watchdog_sidecar/rack" if ENV["ADAPTER"]

run(lambda do |_env|
  body = "#{Process.pid}\n"
  [200, { "content-length" => body.size.to_s }, [body]]
end)

# frozen_string_literal: true

# Attaches an adapter when its server is loaded. Every Ruby under the launcher runs this at its start, before
# Bundler. So it requires nothing, defines nothing, and even an old Ruby can parse it.

# When the class on the left has been defined, the file on the right is required.
adapters = {
  "Puma::Launcher" => "watchdog_sidecar/rack",
  "Resque::Worker" => "watchdog_sidecar/resque",
  "Sidekiq::CLI" => "watchdog_sidecar/sidekiq",
  "Unicorn::HttpServer" => "watchdog_sidecar/rack"
}

if RUBY_ENGINE == "ruby" && (RUBY_VERSION.split(".").map(&:to_i) <=> [2, 7]) >= 0
  # Last, so that an app which bundles the gem gets that one copy.
  $LOAD_PATH.push(File.dirname(__dir__))

  attach = lambda do |server|
    adapter = adapters.delete(server)
    begin
      require adapter if adapter
    rescue ScriptError, StandardError => e # the server must start all the same
      warn "watchdog-sidecar: going on without #{adapter}: #{e.inspect}"
    end
  end
  adapters.keys.select { |server| Object.const_defined?(server) }.each(&attach) # after `ruby -rresque`
  name_of = Module.instance_method(:name) # a class may have its own idea of `name`
  TracePoint.trace(:end) { |event| attach.call(name_of.bind_call(event.self)) }
end

# frozen_string_literal: true

require_relative "rack/requests"

# Requiring this file turns the adapter on in unicorn and puma, from the server's config or from the app.
require_relative "rack/unicorn_hooks" if defined?(::Unicorn::HttpServer)
puma_may_follow = Gem.loaded_specs.key?("puma") && !$PROGRAM_NAME.include?("unicorn") # as under `rails server`
require_relative "rack/puma_hooks" if defined?(::Puma) || puma_may_follow
require_relative "rack/puma_pruning" if defined?(::Puma::Launcher)

module WatchdogSidecar
  # Counts requests in any other server: `use WatchdogSidecar::Rack`.
  class Rack
    def initialize(app)
      require "rack/body_proxy"
      @app = app
    end

    def call(env)
      return @app.call(env) if Requests.begun?(env)

      Requests.begin(env)
      begin
        status, headers, body = @app.call(env)
        response = [status, headers, ::Rack::BodyProxy.new(body) { Requests.finish(env) }]
      ensure
        Requests.finish(env) unless response
      end
    end
  end
end

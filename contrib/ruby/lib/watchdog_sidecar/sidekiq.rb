# frozen_string_literal: true

require "sidekiq" unless defined?(::Sidekiq)
require_relative "../watchdog_sidecar"

module WatchdogSidecar
  # Reports the jobs of a Sidekiq process, and when it has been quieted. It uses only Sidekiq's public hooks.
  class SidekiqMiddleware
    def call(_worker, job, _queue)
      token = WatchdogSidecar.reporter.begin(job["wrapped"] || job["class"]) # the former is ActiveJob's class
      yield
    ensure
      WatchdogSidecar.reporter.finish(token)
    end
  end
end

# Not for a Sidekiq that is embedded in another server, which takes the signals.
if Sidekiq.server?
  Sidekiq.configure_server do |config|
    config.on(:startup) do
      # No sooner, so that it stands before the app's own middleware.
      config.server_middleware { |chain| chain.prepend(WatchdogSidecar::SidekiqMiddleware) }
      WatchdogSidecar.reporter.announce(adapter: "sidekiq", ready: 1)
    end
    config.on(:quiet) { WatchdogSidecar.reporter.announce(draining: 1) }
  end
end

# frozen_string_literal: true

require "sidekiq" unless defined?(::Sidekiq)
require_relative "../watchdog_sidecar"

module WatchdogSidecar
  # Reports the jobs of a Sidekiq process.
  class SidekiqMiddleware
    def call(_worker, job, _queue)
      token = WatchdogSidecar.reporter.begin(job["wrapped"] || job["class"]) # the former is ActiveJob's class
      yield
    ensure
      WatchdogSidecar.reporter.finish(token)
    end
  end

  # TERM cuts the jobs that outlast `-t`. So a recycle quiets Sidekiq, and sends TERM once its jobs are done.
  module SidekiqHooks
    POLL_SECONDS = 0.1
    # A job that has been fetched takes a moment to reach the middleware.
    IDLE_POLLS = 10

    @quiet = false

    class << self
      def attach(config)
        has_capsules = ::Sidekiq::VERSION.to_i >= 7
        why_not = has_capsules && Whole.lacking("sidekiq 7")
        return Whole.stay_out("sidekiq", why_not) if why_not

        # A capsule has its own copy of the chain, made when that is first used.
        [config, *(config.capsules.values if has_capsules)].each do |owner|
          owner.server_middleware { |chain| chain.prepend(SidekiqMiddleware) }
        end
        config.on(:quiet) { quieted }
        Asking.listen_for_drain("sidekiq", in_place_of: "TSTP") { Thread.new { drain } }
        WatchdogSidecar.reporter.announce(adapter: "sidekiq", ready: 1)
      end

      private

      def quieted
        @quiet = true
        WatchdogSidecar.reporter.announce(draining: 1)
      end

      def drain
        Process.kill("TSTP", Process.pid) unless @quiet
        idle_polls = 0
        while idle_polls < IDLE_POLLS
          sleep POLL_SECONDS
          idle_polls = @quiet && WatchdogSidecar.reporter.busy.zero? ? idle_polls + 1 : 0
        end
        Process.kill("TERM", Process.pid)
      end
    end
  end
end

# Not for a Sidekiq that is embedded in another server, which takes the signals.
if Sidekiq.server?
  Sidekiq.configure_server do |config|
    # A hook that is added during the event runs last, so the app has made all its chains and capsules by then.
    config.on(:startup) do
      config.on(:startup) do
        WatchdogSidecar::Whole.or_stay_out("sidekiq") { WatchdogSidecar::SidekiqHooks.attach(config) }
      end
    end
  end
end

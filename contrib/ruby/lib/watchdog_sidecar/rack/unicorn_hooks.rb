# frozen_string_literal: true

require_relative "requests"

module WatchdogSidecar
  # unicorn drains well on QUIT, so these only report. They work even when the app loads them, mid-boot.
  module UnicornHooks
    WHY_NOT = Whole.unknown_version("unicorn", ::Unicorn::Const::UNICORN_VERSION, 5..6) || Whole.lacking("unicorn")

    def self.booting
      return unless $PROGRAM_NAME.include?(" worker[")

      WHY_NOT ? Whole.stay_out("rack", WHY_NOT) : WatchdogSidecar.reporter.announce(adapter: "rack", ready: 0)
    end

    def self.booted
      return Whole.stay_out("rack", WHY_NOT) if WHY_NOT

      Whole.or_stay_out("rack") { Asking.drain_by("rack", "QUIT") }
      WatchdogSidecar.reporter.announce(adapter: "rack", ready: 1)
    end

    # This and `Worker` are there even when the adapter stays out, so that one of them says so.
    module Boot
      private

      # By now a worker has become the user who must own the counter file.
      def build_app!(...)
        UnicornHooks.booting
        super
      end
    end

    module Worker
      # The heartbeat, whose first beat comes just before the first accept.
      def tick=(time)
        super
        return if @watchdog_ready || time.zero?

        @watchdog_ready = true
        UnicornHooks.booted
      end
    end

    module Server
      private

      def process_client(*)
        @watchdog_app ||= watchdog_wrap_app
        super
      ensure
        Requests.finish(@watchdog_env)
        @watchdog_env = nil
      end

      def nuke_listeners!(...)
        WatchdogSidecar.reporter.announce(draining: 1)
        super
      end

      def watchdog_wrap_app
        own_app = app
        self.app = lambda do |env|
          Requests.begin(@watchdog_env = env)
          own_app.call(env)
        end
      end
    end

    ::Unicorn::HttpServer.prepend(Boot)
    ::Unicorn::Worker.prepend(Worker)
    WHY_NOT ? Whole.say_why("rack", WHY_NOT) : ::Unicorn::HttpServer.prepend(Server)
    booting
  end
end

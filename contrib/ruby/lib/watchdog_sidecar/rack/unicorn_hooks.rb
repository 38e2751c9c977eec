# frozen_string_literal: true

require_relative "requests"

module WatchdogSidecar
  # unicorn drains well on QUIT, so these only report. They work even when the app loads them, mid-boot.
  module UnicornHooks
    def self.booting
      WatchdogSidecar.reporter.announce(adapter: "rack", ready: 0) if $PROGRAM_NAME.include?(" worker[")
    end

    module Server
      private

      # By now a worker has become the user who must own the counter file.
      def build_app!
        UnicornHooks.booting
        super
      end

      def process_client(client)
        super
      ensure
        Requests.finish(@request.env) if @request
      end

      def nuke_listeners!(readers)
        WatchdogSidecar.reporter.announce(draining: 1)
        super
      end
    end

    module Request
      def read(*)
        env = super
        Requests.begin(env)
        env
      end
    end

    module Worker
      # The heartbeat, whose first beat comes just before the first accept.
      def tick=(time)
        super
        return if @watchdog_ready || time.zero?

        @watchdog_ready = true
        WatchdogSidecar.reporter.announce(adapter: "rack", ready: 1)
      end
    end

    ::Unicorn::HttpServer.prepend(Server)
    ::Unicorn::HttpRequest.prepend(Request)
    ::Unicorn::Worker.prepend(Worker)
    booting
  end
end

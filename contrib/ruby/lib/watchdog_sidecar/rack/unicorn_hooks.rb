# frozen_string_literal: true

require_relative "requests"

module WatchdogSidecar
  # unicorn drains well on QUIT, so these only report. They work even when the app loads them, mid-boot.
  module UnicornHooks
    KNOWN_VERSION = WatchdogSidecar.known_version?(::Unicorn::Const::UNICORN_VERSION, oldest: "5.0", too_new: "7")

    def self.booting
      return unless $PROGRAM_NAME.include?(" worker[")

      WatchdogSidecar.reporter.announce(adapter: "rack", **(KNOWN_VERSION ? { ready: 0 } : { drains: 0 }))
    end

    module Boot
      private

      # By now a worker has become the user who must own the counter file.
      def build_app!(...)
        UnicornHooks.booting
        super
      end
    end

    module Server
      private

      def process_client(*)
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
      # The first is its name after unicorn 6.1.
      define_method(::Unicorn::HttpRequest.method_defined?(:read_headers) ? :read_headers : :read) do |*arguments|
        env = super(*arguments)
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

    ::Unicorn::HttpServer.prepend(Boot)
    if KNOWN_VERSION
      ::Unicorn::HttpServer.prepend(Server)
      ::Unicorn::HttpRequest.prepend(Request)
      ::Unicorn::Worker.prepend(Worker)
    end
    booting
  end
end

# frozen_string_literal: true

require "puma"
require "puma/server"
require_relative "requests"

module WatchdogSidecar
  # On TERM puma closes connections on which a request may be on its way, and its master kills a worker that
  # is still busy after `worker_shutdown_timeout`. So the adapter drains first: it stops accepting, answers
  # with `Connection: close`, and lets puma shut down once the clients have gone.
  module PumaHooks
    # How long a silent connection is kept for a request that its client may be about to send.
    LINGER_SECONDS = 2
    POLL_SECONDS = 0.02

    def self.cluster_worker?
      $PROGRAM_NAME.start_with?("puma: cluster worker")
    end

    def self.booting
      WatchdogSidecar.reporter.announce(adapter: "rack", ready: 0)
    end

    # For workers that are forked after this file was loaded.
    module Worker
      def run
        PumaHooks.booting
        super
      end
    end

    def run(*, **)
      @watchdog_watching = !(defined?(::Puma::App::Status) && @app.is_a?(::Puma::App::Status))
      @watchdog_closing = false
      return super unless @watchdog_watching

      super.tap do
        watchdog_trap_term if PumaHooks.cluster_worker? && @watchdog_pid != Process.pid
        WatchdogSidecar.reporter.announce(adapter: "rack", ready: 1)
      end
    end

    # Since puma 8, the client is the second argument.
    def handle_request(first, second, *)
      return super unless @watchdog_watching

      env = (second.is_a?(::Puma::Client) ? second : first).env
      env["HTTP_CONNECTION"] = "close" if @watchdog_closing && !env.key?("HTTP_UPGRADE")
      begin
        Requests.begin(env)
        super
      ensure
        Requests.finish(env)
      end
    end

    # Runs in the thread that accepts connections, and returns true when that must stop.
    def handle_check
      stopping = super
      watchdog_drain if stopping && @watchdog_watching && @status != :halt
      stopping
    end

    private

    # puma's own trap tells the master, which starts its clock, so it is called only after the drain.
    def watchdog_trap_term
      @watchdog_pid = Process.pid
      own_trap = Signal.trap("TERM") do
        @watchdog_after_drain = own_trap
        stop
      end
    end

    def watchdog_drain
      WatchdogSidecar.reporter.announce(draining: 1) if @status == :stop
      @watchdog_closing = true
      # puma hands clients between its threads and keeps no list. One walk of the heap spares each request that.
      clients = ObjectSpace.each_object(::Puma::Client).to_a
      give_up_at = watchdog_now + LINGER_SECONDS
      while watchdog_now < give_up_at && clients.any? { |client| watchdog_open?(client) }
        sleep POLL_SECONDS
        give_up_at = watchdog_now + LINGER_SECONDS if watchdog_must_finish_requests?
      end
      @watchdog_after_drain&.call
    end

    def watchdog_open?(client)
      !client.hijacked && !client.to_io.closed?
    end

    def watchdog_must_finish_requests?
      WatchdogSidecar.reporter.busy.positive? && !@options[:force_shutdown_after]
    end

    def watchdog_now
      Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end

    ::Puma::Server.prepend(self)
    ::Puma::Cluster::Worker.prepend(Worker) if defined?(::Puma::Cluster::Worker)
    booting if cluster_worker?
  end
end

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
    RESPONSE = "watchdog_sidecar.response"
    CUT_AT = "watchdog_sidecar.cut_at"
    KNOWN_VERSION = WatchdogSidecar.known_version?(::Puma::Const::VERSION, oldest: "5.0", too_new: "9")

    class << self
      attr_accessor :single
    end

    def self.cluster_worker?
      $PROGRAM_NAME.start_with?("puma: cluster worker")
    end

    def self.booting
      WatchdogSidecar.reporter.announce(adapter: "rack", **(KNOWN_VERSION ? { ready: 0 } : { drains: 0 }))
    end

    # For workers that are forked after this file was loaded.
    module Worker
      def run(...)
        PumaHooks.booting
        super
      end
    end

    module Single
      def run(...)
        PumaHooks.single = true
        PumaHooks.booting
        super
      end
    end

    def run(*, **)
      @watchdog_watching = !(defined?(::Puma::App::Status) && @app.is_a?(::Puma::App::Status))
      @watchdog_closing = false
      return super unless @watchdog_watching

      watchdog_keep_responses if (PumaHooks.cluster_worker? || PumaHooks.single) && !@watchdog_app
      @watchdog_after_drain = -> {} if PumaHooks.single # its own trap waits for the drain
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
        env.delete(RESPONSE) # or an idle connection would keep the body
      end
    end

    # Runs in the thread that accepts connections, and returns true when that must stop.
    def handle_check
      stopping = super
      watchdog_drain if stopping && @watchdog_watching && @status != :halt
      stopping
    end

    private

    # For a drain to look at.
    def watchdog_keep_responses
      @watchdog_app = @app
      @app = ->(env) { env[RESPONSE] = @watchdog_app.call(env) }
    end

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
        clients.each { |client| watchdog_cut(client) if watchdog_overdue?(client.env) } if @watchdog_after_drain
        give_up_at = watchdog_now + LINGER_SECONDS if watchdog_must_finish_requests?
      end
      return unless @watchdog_after_drain

      clients.each { |client| watchdog_cut(client) if Requests.reconnects?(client.env) }
      @watchdog_after_drain.call
    end

    # A response that has no length, and is no file to save, may never end. It gets the time that puma would give it.
    def watchdog_overdue?(env)
      _status, headers, body = env && env[RESPONSE]
      return false if !headers || body.respond_to?(:to_ary) || body.respond_to?(:to_path)
      return false if headers.any? { |name, _| name.to_s.match?(/\Acontent-(length|disposition)\z/i) }

      watchdog_now >= (env[CUT_AT] ||= watchdog_now + (@options[:worker_shutdown_timeout] || 30))
    end

    # The app finds out when it next writes.
    def watchdog_cut(client)
      Requests.finish(client.env)
      client.to_io.shutdown if watchdog_open?(client)
    rescue SystemCallError, IOError
      nil
    end

    def watchdog_open?(client)
      !client.hijacked && !client.to_io.closed?
    end

    def watchdog_must_finish_requests?
      limit = @options[:force_shutdown_after] # -1 means none, and is the default since puma 8
      WatchdogSidecar.reporter.busy.positive? && (!limit || limit.negative?)
    end

    def watchdog_now
      Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end

    ::Puma::Server.prepend(self) if KNOWN_VERSION
    ::Puma::Cluster::Worker.prepend(Worker) if defined?(::Puma::Cluster::Worker)
    ::Puma::Single.prepend(Single) if defined?(::Puma::Single)
    booting if cluster_worker?
  end
end

# frozen_string_literal: true

require "puma"
require "puma/server"
require "puma/launcher"
require_relative "puma_backlog"
require_relative "puma_drain"
require_relative "puma_surge"
require_relative "requests"
require_relative "solid_queue_plugin"

module WatchdogSidecar
  # On TERM puma closes connections on which a request may be on its way, and its master kills a worker that
  # is still busy after `worker_shutdown_timeout`. So in a recycle the adapter drains first, and then sends TERM.
  # Until then puma does not know that it will stop, and none of its time-outs runs.
  module PumaHooks
    WHY_NOT = Whole.unknown_version("puma", ::Puma::Const::VERSION, 5..8) || Whole.lacking("puma")
    # puma's accept loop takes commands of one byte, and ignores those that it does not know.
    WAKE = "w"
    # Holds the pid of a single puma that was asked to drain while it was restarting itself.
    ASKED_BEFORE_RESTART = "WATCHDOG_ASKED"

    @asked_pid = nil

    class << self
      def cluster_worker?
        $PROGRAM_NAME.start_with?("puma: cluster worker")
      end

      def booting
        WHY_NOT ? Whole.stay_out("rack", WHY_NOT) : WatchdogSidecar.reporter.announce(adapter: "rack", ready: 0)
      end

      def asked!
        @asked_pid = Process.pid
      end

      def asked?
        @asked_pid == Process.pid
      end
    end

    # Of a cluster's worker, or of a single puma, that starts after this file was loaded.
    module Boot
      def run(...)
        PumaHooks.booting
        super
      end
    end

    # A hot restart keeps the pid, so the watchdog would go on waiting for the exit, and end with KILL.
    module Launcher
      # Whatever starts the next puma also loads the new code.
      def restart(...)
        super unless PumaHooks.asked?
      end

      private

      def restart!(...)
        ENV[ASKED_BEFORE_RESTART] = Process.pid.to_s if PumaHooks.asked?
        super
      end
    end

    module Server
      # Only the app's server inherits its listeners. The control server and a plugin's have their own.
      def inherit_binder(...)
        super.tap { Whole.or_stay_out("rack") { watchdog_attach } }
      end

      # With `fork_worker` it runs several times, also in the forks.
      def run(...)
        return super unless watchdog_attached?

        @watchdog_drain = @watchdog_backlog = nil
        @watchdog_stopping = false
        super.tap { Whole.or_stay_out("rack") { watchdog_ready } }
      end

      # A master that has not loaded this file ends a surge with plain TERM. Silent connections still get their time.
      def stop(...)
        watchdog_stopping(for_good: true)
        watchdog_begin_drain if watchdog_attached? && PumaHooks.cluster_worker? && PumaSurge.under_way?
        super
      end

      def halt(...)
        watchdog_stopping(for_good: true)
        super
      end

      # With `fork_worker`, worker 0 restarts its server in order to fork. So the recycle of another worker would
      # close its silent connections.
      def begin_restart(...)
        watchdog_stopping(for_good: false)
        watchdog_begin_drain if watchdog_attached? && PumaHooks.cluster_worker?
        super
      end

      def handle_request(*arguments)
        return super unless watchdog_attached?

        env = arguments.find { |argument| argument.is_a?(::Puma::Client) }&.env
        begin
          Requests.begin(env)
          super
        ensure
          Requests.finish(env)
          env&.delete(PumaDrain::RESPONSE) # or an idle connection would keep the body
        end
      end

      # Runs in the thread that accepts connections. It reads one command, and returns true if that ends the server.
      def handle_check
        return true if super
        return false if !watchdog_attached? || !@watchdog_drain || Whole.or_stay_out("rack") { watchdog_backlog? }

        Whole.or_stay_out("rack") { @watchdog_drain.wait { @watchdog_stopping } }
        watchdog_await_writer
        Process.kill("TERM", Process.pid) unless @watchdog_stopping
        nil until super
        watchdog_await_writer
        true
      end

      private

      def notify_safely(...)
        @watchdog_notifying = true
        super
      ensure
        @watchdog_notifying = false
      end

      # A stopping puma closes the pipe of its commands. Ruby 3.3 can hang in that, if a write to it has not returned.
      def watchdog_await_writer
        sleep 0.001 while @watchdog_notifying
      end

      def watchdog_attached?
        defined?(@watchdog_pid)
      end

      def watchdog_attach
        own_app = app
        self.app = lambda do |env|
          env[PumaDrain::RESPONSE] = own_app.call(env)
        ensure
          env["HTTP_CONNECTION"] = "close" if @watchdog_drain && !env.key?("HTTP_UPGRADE")
        end
        @watchdog_pid = nil
      end

      def watchdog_ready
        if @watchdog_pid != Process.pid
          @watchdog_pid = Process.pid
          @watchdog_jobs = !PumaHooks.cluster_worker? && SolidQueuePlugin.attach
          Asking.listen_for_drain("rack", in_place_of: "TERM") { watchdog_asked }
          Asking.listen_for_cut { @watchdog_drain&.cut_streams }
        end
        watchdog_asked if PumaHooks.asked? || ENV.delete(ASKED_BEFORE_RESTART) == Process.pid.to_s
        WatchdogSidecar.reporter.announce(adapter: "rack", ready: 1)
      end

      def watchdog_asked
        PumaHooks.asked!
        return if @watchdog_stopping
        return watchdog_begin_drain unless @watchdog_jobs

        # It goes on serving meanwhile, since nothing can replace it before it has exited.
        Thread.new do
          Whole.or_stay_out("rack") { WatchdogSidecar.reporter.keep_busy { @watchdog_jobs.finish } }
          watchdog_begin_drain
        end
      end

      def watchdog_begin_drain
        return if @watchdog_drain

        @watchdog_drain = PumaDrain.new
        notify_safely(WAKE)
      end

      def watchdog_stopping(for_good:)
        return unless watchdog_attached?

        @watchdog_stopping = true
        WatchdogSidecar.reporter.announce(draining: 1) if for_good
      end

      # Whether the accept loop has more clients to take first. In a cluster the other workers take them.
      def watchdog_backlog?
        return false if PumaHooks.cluster_worker?

        @watchdog_backlog ||= PumaBacklog.new(binder.ios)
        return false if @watchdog_backlog.empty?

        notify_safely(WAKE)
        true
      end
    end

    ::Puma::Cluster::Worker.prepend(Boot) if defined?(::Puma::Cluster::Worker)
    ::Puma::Single.prepend(Boot) if defined?(::Puma::Single)
    if WHY_NOT
      Whole.say_why("rack", WHY_NOT)
    else
      ::Puma::Server.prepend(Server)
      ::Puma::Launcher.prepend(Launcher)
      ::Puma::Cluster.prepend(PumaSurge)
    end
    booting if cluster_worker?
  end
end

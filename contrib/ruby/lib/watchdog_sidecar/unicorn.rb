# frozen_string_literal: true

require "unicorn"
require_relative "rack"
require_relative "rack/unicorn_hooks"

module WatchdogSidecar
  # Options for unicorn's config file. Each is off until it is called.
  module Unicorn
    class << self
      attr_reader :gc_after

      # Keeps garbage collection out of requests, and runs a full one after this much request time.
      def gc_between_requests(after_seconds: 10)
        unless after_seconds.is_a?(Numeric) && after_seconds.positive?
          raise ArgumentError, "after_seconds must be a positive number, not #{after_seconds.inspect}"
        end

        @gc_after = after_seconds
        turn_on("gc_between_requests", GcBetweenRequests)
      end

      # Makes TERM, which platforms send to the master or to every process, finish requests as QUIT does.
      def term_as_quit
        turn_on("term_as_quit", TermAsQuit)
      end

      private

      def turn_on(option, hooks)
        why_not = Whole.lacking("unicorn #{option}")
        why_not ? Whole.say_why(option, why_not) : ::Unicorn::HttpServer.prepend(hooks)
      end
    end

    module GcBetweenRequests
      private

      def init_worker_process(*)
        @watchdog_request_time = @watchdog_gc_time = @watchdog_gc_runs = 0
        super.tap { WatchdogSidecar.reporter.announce(gc_runs: 0, gc_ms: 0) }
      end

      # GC is on again between requests, so that an idle worker's threads cannot fill its memory.
      def process_client(*)
        start = watchdog_now
        begin
          GC.disable
          super
        ensure
          GC.enable
        end
        @watchdog_request_time += watchdog_now - start
        watchdog_collect if @watchdog_request_time >= Unicorn.gc_after
      end

      def watchdog_collect
        start = watchdog_now
        GC.start
        @watchdog_request_time = 0
        @watchdog_gc_runs += 1
        @watchdog_gc_time += watchdog_now - start
        WatchdogSidecar.reporter.announce(gc_runs: @watchdog_gc_runs, gc_ms: (@watchdog_gc_time * 1000).round)
      end

      def watchdog_now
        Process.clock_gettime(Process::CLOCK_MONOTONIC)
      end
    end

    module TermAsQuit
      def join
        watchdog_trap_term
        super
      end

      private

      def init_worker_process(*)
        super.tap { watchdog_trap_term }
      end

      # INT stays the way to stop at once, which the master does by TERM.
      def kill_each_worker(signal)
        super(signal == :TERM ? :INT : signal)
      end

      def watchdog_trap_term
        trap(:TERM) { Process.kill(:QUIT, Process.pid) }
      end
    end
  end
end

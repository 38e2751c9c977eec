# frozen_string_literal: true

require "resque" unless defined?(::Resque::Worker)
require_relative "../watchdog_sidecar"

module WatchdogSidecar
  # Extends each Resque::Worker. It runs in the worker, so a forked job is reported in the worker's file.
  # Resque's own hooks would not do: `before_fork` and `after_fork` are silent with FORK_PER_JOB=false.
  module ResqueWorker
    WHY_NOT = Whole.unknown_version("Resque", ::Resque::VERSION, 1..3) || Whole.lacking("resque")

    # The class that a payload runs, seen through ActiveJob's wrapper.
    def self.job_name(payload)
      return unless payload.is_a?(Hash)

      name, args = payload["class"], payload["args"]
      wrapped = name.to_s.end_with?("::JobWrapper") && args.is_a?(Array) && args[0].is_a?(Hash)
      (wrapped && args[0]["job_class"]) || name
    end

    def startup
      @watchdog_pid = Process.pid
      WatchdogSidecar.reporter.announce(adapter: "resque", ready: 0)
      super.tap do
        Whole.or_stay_out("resque") { Asking.drain_by("resque", "QUIT") }
        WatchdogSidecar.reporter.announce(ready: 1)
      end
    end

    def working_on(job)
      WatchdogSidecar.reporter.finish(@watchdog_token) if @watchdog_token # the last one ended by raising
      name = Whole.or_stay_out("resque") { ResqueWorker.job_name(job.payload) }
      @watchdog_token = WatchdogSidecar.reporter.begin(name)
      super
    end

    def done_working
      super
    ensure
      token, @watchdog_token = @watchdog_token, nil
      WatchdogSidecar.reporter.finish(token) if token
      report_from_fork if @watchdog_pid && @watchdog_pid != Process.pid
    end

    def shutdown
      # A job's process inherits the worker's traps.
      WatchdogSidecar.reporter.announce(draining: 1) if @watchdog_pid == Process.pid
      super
    end

    private

    # With resque-multi-job-forks a job's process goes on to further jobs, which its worker never hears of.
    def report_from_fork
      WatchdogSidecar.reporter.announce(adapter: "resque") unless @watchdog_fork
      @watchdog_fork = true
    end

    # Not `prepend` on the class: a plugin that is loaded later and uses alias_method would recurse for ever.
    module Extending
      def new(...)
        super.extend(WHY_NOT ? Unchanged : ResqueWorker)
      end
    end

    module Unchanged
      def work(...)
        Whole.stay_out("resque", WHY_NOT)
        super
      end
    end
  end
end

Resque::Worker.singleton_class.prepend(WatchdogSidecar::ResqueWorker::Extending)

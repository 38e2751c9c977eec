# frozen_string_literal: true

module WatchdogSidecar
  # The watchdog ends a surge with TTOU, on which puma's master sends TERM to one worker (docs/surge.md).
  # That is part of a recycle, so the master asks the worker to drain instead.
  module PumaSurge
    class << self
      attr_accessor :culling

      # Any master's note will do: in a nested PID namespace, this one does not know the pid that names its own.
      def under_way?
        Dir.glob("*.surge", base: CounterFile.folder).any?
      rescue SystemCallError
        false
      end
    end

    module Cluster
      private

      def cull_workers(...)
        PumaSurge.culling = true
        super
      ensure
        PumaSurge.culling = false
      end
    end

    module WorkerHandle
      # The master culls again at each of its checks, until the worker has gone.
      def term(...)
        return super unless PumaSurge.culling

        @watchdog_asked ||= PumaSurge.under_way? && booted? && Asking.ask_to_drain(pid)
        super unless @watchdog_asked
      end
    end

    self.culling = false
  end
end

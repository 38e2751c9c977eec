# frozen_string_literal: true

module WatchdogSidecar
  # The watchdog ends a surge with TTOU, on which puma's master sends TERM to one worker (docs/surge.md).
  # That is part of a recycle, so the master asks its youngest worker to drain instead.
  module PumaSurge
    # Any master's note will do: in a nested PID namespace, this one does not know the pid that names its own.
    def self.under_way?
      Dir.glob("*.surge", base: CounterFile.folder).any?
    rescue SystemCallError
      false
    end

    private

    # The master calls this at each check, between reaping workers and forking others.
    def cull_workers(...)
      begin
        watchdog_retire
      rescue StandardError => e
        Whole.say_why("rack", "it ran into #{e.class} in the master")
      end
      super
    end

    # The wanted number of workers is one higher for each that is retiring. Otherwise the master would send it TERM
    # after all, and would replace no other worker meanwhile.
    def watchdog_retire
      @watchdog_retiring, gone = (@watchdog_retiring ||= []).partition { |worker| @workers.include?(worker) }
      @options[:workers] -= gone.size if gone.any?
      while @workers.size > @options[:workers] && PumaSurge.under_way?
        worker = watchdog_youngest
        break unless worker&.booted? && Asking.ask_to_drain(worker.pid)

        @watchdog_retiring << worker
        @options[:workers] += 1
      end
    end

    def watchdog_youngest
      staying = @workers - @watchdog_retiring
      staying.reject! { |worker| worker.index.zero? } if @options[:fork_worker] # it forks the others
      staying.max_by(&:started_at)
    end
  end
end

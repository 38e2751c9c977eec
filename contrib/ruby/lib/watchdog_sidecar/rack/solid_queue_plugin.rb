# frozen_string_literal: true

require "io/wait"

module WatchdogSidecar
  # Solid Queue's plugin runs job workers inside a single puma, or in its forks. When puma stops, it cuts the jobs
  # that outlast `shutdown_timeout`, 5 s by default. So a recycle first lets those workers finish, and claim no more.
  #
  # Two pipes are made before the plugin forks. One becomes readable when the recycle begins. On the other, each
  # worker writes its pid when it starts, and the negative once it has finished.
  class SolidQueuePlugin
    POLL_SECONDS = 0.2

    class << self
      attr_reader :current

      # Returns nil in a puma without the plugin. Raises if Solid Queue has changed, so that the adapter stays out.
      def attach
        return unless defined?(::SolidQueue) && $LOADED_FEATURES.any? { _1.end_with?("puma/plugin/solid_queue.rb") }

        why_not = Whole.lacking("solid_queue")
        raise why_not if why_not

        ::SolidQueue::Worker.prepend(Worker)
        @current = new
      end
    end

    module Worker
      private

      # Claims jobs, and returns the seconds until it should be called again.
      def poll(...)
        plugin = SolidQueuePlugin.current
        @watchdog_told_start ||= plugin.tell(Process.pid)
        return super unless plugin.recycling?

        @watchdog_told_end ||= plugin.tell(-Process.pid) if pool.idle_threads == pool.size
        POLL_SECONDS
      end
    end

    def initialize
      @recycling, @begin_recycle = IO.pipe
      @news, @tell = IO.pipe
    end

    # In puma. Returns when every worker has finished its jobs, or has exited.
    def finish
      @begin_recycle.write(".")
      working = []
      loop do
        while @news.wait_readable(POLL_SECONDS)
          pid = @news.gets.to_i
          pid.positive? ? working << pid : working.delete_at(working.index(-pid))
        end
        return if working.none? { |one| alive?(one) }
      end
    end

    def recycling?
      @recycling.wait_readable(0)
    end

    # It never waits, though nobody reads the pipe before a recycle.
    def tell(number)
      @tell.write_nonblock("#{number}\n", exception: false)
    end

    private

    def alive?(pid)
      Process.kill(0, pid)
    rescue SystemCallError
      false
    end
  end
end

# frozen_string_literal: true

module WatchdogSidecar
  # In a program that has no trap for TERM, makes TERM wait until no job is running.
  module DeferredTerm
    # How long a thread that has finished is kept from its next job. Not for ever: a running job may be waiting for it.
    PAUSE_SECONDS = 10

    @threads = {}.compare_by_identity # of the running jobs, by token
    @trapped = @pid = @term_for = nil

    class << self
      def job_began(token)
        @trapped = trap_term if @trapped.nil?
        return unless @trapped

        @threads.clear if @pid != Process.pid # those were the parent's
        @pid = Process.pid
        @threads[token] = Thread.current
      end

      def job_ended(token)
        return unless @threads.delete(token) && @term_for == Process.pid

        Process.kill("TERM", Process.pid) if @threads.empty?
        sleep PAUSE_SECONDS unless @threads.value?(Thread.current)
      end

      private

      # Ruby shows the trap in force only by replacing it.
      def trap_term
        previous = Signal.trap("TERM") { on_term }
        Signal.trap("TERM", previous) unless previous == "DEFAULT"
        previous == "DEFAULT"
      end

      def on_term
        @term_for = Process.pid
        raise SignalException, "TERM" if @threads.empty? || @pid != Process.pid # as without a trap

        WatchdogSidecar.reporter.announce(draining: 1)
      end
    end
  end
end

# frozen_string_literal: true

require_relative "answers"

module WatchdogSidecar
  # The adapter's side of being asked for something by the watchdog (docs/counter-file.md).
  module Asking
    SPARE_SIGNALS = RUBY_PLATFORM.include?("linux") ? 50..57 : 7..7

    @signals = {} # by request. A worker that is forked from another keeps its numbers.
    @entries = {} # of the field `asks`

    class << self
      # Call it once in each worker. The block runs as a signal trap, for the first request only.
      def listen_for_drain(adapter, in_place_of:, &begin_drain)
        unasked = Process.pid # a fork inherits the trap, but is not the worker
        listen(:drain, in_place_of) do
          next unless unasked == Process.pid

          unasked = nil
          WatchdogSidecar.reporter.announce(draining: 1)
          Process.kill(in_place_of, Process.pid) unless Whole.or_stay_out(adapter) { begin_drain.call || true }
        end
        listen_for_questions
      end

      # The block runs as a signal trap, when the watchdog can wait no longer for responses of unknown length.
      def listen_for_cut(&cut_streams)
        listen(:cut) { cut_streams.call } if SPARE_SIGNALS.size > 1
      end

      # For a server whose own signal drains it well.
      def drain_by(adapter, signal)
        listen_for_drain(adapter, in_place_of: signal) { Process.kill(signal, Process.pid) }
      end

      # In a master, for one of its workers. Returns false if that worker takes no such request.
      def ask_to_drain(pid)
        path = File.join(CounterFile.folder, pid.to_s)
        return false unless File.lstat(path).then { _1.file? && _1.owned? } # every user can write to that folder

        number = File.binread(path)[/\A.* asks=drain:(\d+):/, 1].to_i
        SPARE_SIGNALS.cover?(number) && Process.kill(number, pid).positive?
      rescue SystemCallError
        false
      end

      private

      # Only while a signal is left over for `listen_for_cut`.
      def listen_for_questions
        Answers.prepare
        Answers::QUESTIONS.each do |question|
          listen(question) { Answers.begin_answer(question) } if @signals[question] || free_signals.size > 1
        end
      end

      def listen(request, *details, &trap)
        Signal.trap(@signals[request] ||= free_signal, &trap)
        @entries[request] = [request, @signals[request], *details].join(":")
        WatchdogSidecar.reporter.announce(asks: @entries.values.join(","))
      end

      def free_signal
        free_signals.first or raise "the app has taken every signal on which the watchdog could ask for a drain"
      end

      def free_signals
        taken = taken_signals
        SPARE_SIGNALS.select { |number| taken[number - 1].zero? && !@signals.value?(number) }
      end

      # As a bit mask. Ruby shows a trap only by replacing it, and cannot put back one that C code has set.
      def taken_signals
        File.binread("/proc/self/status").scan(/^Sig(?:Ign|Cgt):\s*(\h+)/).flatten.map(&:hex).reduce(0, :|)
      rescue SystemCallError
        0
      end
    end
  end
end

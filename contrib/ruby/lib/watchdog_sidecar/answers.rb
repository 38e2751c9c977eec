# frozen_string_literal: true

require_relative "heap"

module WatchdogSidecar
  # Answers the watchdog's questions, in the file beside the counter file (docs/counter-file.md).
  module Answers
    QUESTIONS = %i[trim why holders].freeze
    MOST_STACKS = 16
    MOST_FRAMES = 40

    class << self
      # In a worker that has booted. A job's own process is its fork, and so answers in the worker's file.
      def prepare
        @path = File.join(CounterFile.folder, ".answers-#{Process.pid}")
        @fresh = Heap.make_up
      end

      # From a trap, which may take no lock and load no library.
      def begin_answer(question)
        Thread.new do
          began = now
          answer = question == :trim ? { freed: Heap.trim } : { stacks: stacks, memory: Heap.make_up, fresh: @fresh }
          answer.update(Heap.holders) if question == :holders
          write(to: question, at: began, seconds: now - began, **answer)
        rescue StandardError, ScriptError
          nil # the watchdog takes silence for an answer
        end
      end

      private

      def now
        Process.clock_gettime(Process::CLOCK_MONOTONIC)
      end

      def stacks
        jobs = WatchdogSidecar.reporter.jobs_by_thread
        threads = (jobs.keys | Thread.list) - [Thread.current]
        threads.first(MOST_STACKS).map do |thread|
          name, since = jobs[thread]
          { frames: frames_of(thread), job: name, seconds: since ? now - since : 0 }
        end
      end

      def frames_of(thread)
        theirs = (thread.backtrace_locations || []).reject { _1.path.to_s.start_with?(__dir__) }
        theirs.first(MOST_FRAMES).map { [_1.path.to_s, _1.lineno, _1.label.to_s] }
      end

      def write(answer)
        File.unlink(@path) if File.symlink?(@path) || File.exist?(@path)
        # EXCL: in a folder that every user can write to, never follow what someone else put there.
        File.open(@path, File::WRONLY | File::CREAT | File::EXCL, 0o644) do |file|
          file.chmod(0o644)
          file.puts(json(answer))
        end
      end

      # Not the json gem: loading it can clash with the version in the app's Gemfile.
      def json(value)
        case value
        when Hash then "{#{value.map { |key, one| "#{json(key)}:#{json(one)}" }.join(",")}}"
        when Array then "[#{value.map { json(_1) }.join(",")}]"
        when Numeric then value.to_s
        when nil then "null"
        else %("#{value.to_s.dup.force_encoding("UTF-8").scrub.gsub(/["\\\x00-\x1f]/) { format("\\u%04x", _1.ord) }}")
        end
      end
    end
  end
end

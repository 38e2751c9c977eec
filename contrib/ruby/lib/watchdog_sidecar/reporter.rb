# frozen_string_literal: true

require_relative "counter_file"

module WatchdogSidecar
  # The jobs of one process. Safe to call from threads, fibers and signal traps, and after a fork.
  #
  # A trap may not wait for a Mutex, so nothing here waits: each change of state is one operation under
  # the interpreter's lock, and whoever is writing the file also writes the changes made meanwhile.
  class Reporter
    MAX_NAME_CHARS = 80
    MAX_CACHED_NAMES = 512

    # As the value of a field.
    def self.encoded(text)
      text.to_s[0, MAX_NAME_CHARS].b.gsub(%r{[^\w.~/:<>{}-]}n) { |byte| format("%%%02X", byte.ord) }.encode("UTF-8")
    end

    def initialize
      @name_fields = {}
      @pid = @file = nil
      reset
    end

    # Reports that a job has started, and returns the token for `finish`.
    def begin(name = nil)
      reset if @pid != Process.pid
      now = now_ms
      token = " since=#{now}#{@name_fields[name] || name_field(name)}"
      @running[token] = Thread.current
      publish(now)
      token
    end

    # Reports that a job is over. A token counts once, and only in the process that it came from.
    def finish(token)
      return unless @pid == Process.pid && @running.delete(token)

      @done += 1
      publish(now_ms)
    end

    # Reports the process as busy during the block, for work that is no job: it has no name, age or count.
    def keep_busy
      @kept_busy = true
      announce
      yield
    ensure
      @kept_busy = false
      announce
    end

    # Adds fields, such as `ready: 1`, to this report and all later ones. One that is nil is left out.
    def announce(**fields)
      reset if @pid != Process.pid
      @fields.update(fields)
      @tail = nil
      @file.check_soon
      publish(now_ms)
    end

    # For each thread that runs a job: the job's name, and when it began, in seconds.
    def jobs_by_thread
      return {} unless @pid == Process.pid

      @running.to_a.uniq(&:last).to_h do |token, thread|
        name = token[/ job=(.*)/, 1].to_s.b.gsub(/%(\h\h)/n) { Regexp.last_match(1).hex.chr }
        [thread, [name, token[/since=(\d+)/, 1].to_i / 1000.0]]
      end
    end

    # The number of jobs in progress.
    def busy
      @pid == Process.pid ? @running.size : 0
    end

    private

    def reset
      pid, inherited = Process.pid, @file
      fresh = [pid, CounterFile.new, Mutex.new, {}.compare_by_identity, start_field, nil, 0, false]
      return if @pid == pid # another thread was first

      @pid, @file, @writing, @running, @fields, @tail, @done, @kept_busy = fresh
      inherited&.close
    end

    def start_field
      { start: File.binread("/proc/self/stat").rpartition(")").last.split[19].to_i }
    rescue SystemCallError
      {}
    end

    def now_ms
      Process.clock_gettime(Process::CLOCK_MONOTONIC, :millisecond)
    end

    def name_field(name)
      text = Reporter.encoded(name)
      @name_fields.clear if @name_fields.size >= MAX_CACHED_NAMES
      @name_fields[name] = text.empty? ? "" : " job=#{text}"
    end

    def publish(now)
      @changed = true
      nil while write(now) && @changed # again, if another made a change meanwhile
    end

    # Returns nil if another is writing, who will then see `@changed`.
    def write(now)
      return unless (mine = @writing.try_lock)

      @changed = false
      @file.write(line, now)
      true
    ensure
      # `mine` is still nil when Timeout's exception lands just as the lock is taken.
      @writing.unlock if mine || (mine.nil? && @writing.owned?)
    end

    def line
      return "#{@done} busy=#{@kept_busy ? 1 : 0}#{@tail || tail}" if @running.empty?

      running = @running.keys
      return "#{@done} busy=1#{running[0]}#{@tail || tail}" if running.size == 1

      "#{@done} busy=#{running.size}#{running[0]}#{@tail || tail}"
    end

    def tail
      fields = @fields.dup
      @tail = fields.compact.map { |key, value| " #{key}=#{value}" }.join
      fields == @fields ? @tail : tail
    end
  end
end

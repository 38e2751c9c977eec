# frozen_string_literal: true

require "fileutils"
require "zlib"

module WatchdogSidecar
  # The file `<counter_dir>/<pid>` of one process (docs/counter-file.md). One writer at a time.
  class CounterFile
    DEFAULT_DIR = RUBY_PLATFORM.include?("linux") ? "/dev/shm/watchdog-sidecar" : "/tmp/watchdog-sidecar"
    CHECK_EVERY_MS = 1000

    def initialize
      @file = nil
      @check_at = 0
    end

    # Appends to `line`. Trouble with the file is swallowed: it must never reach the job.
    def write(line, now_ms)
      if now_ms >= @check_at
        @check_at = now_ms + CHECK_EVERY_MS
        reopen unless in_place?
      end
      return unless @file

      sum = Zlib.crc32(line).to_s(16) # twice as fast as `format`
      @file.pwrite(line << " sum=" << (sum.size == 8 ? sum : sum.rjust(8, "0")) << "\n", 0)
    rescue SystemCallError, IOError
      nil
    end

    def check_soon
      @check_at = 0
    end

    def close
      @file&.close
    rescue SystemCallError, IOError
      nil
    ensure
      @file = nil
    end

    private

    def path
      dir = ENV["WATCHDOG_COUNTER_DIR"].to_s
      File.join(dir.empty? ? DEFAULT_DIR : dir, Process.pid.to_s)
    end

    def in_place?
      @file && File.identical?(@file, path)
    rescue IOError
      false
    end

    def reopen
      close
      dir = File.dirname(path)
      FileUtils.mkdir_p(dir) && File.chmod(0o1777, dir) unless File.directory?(dir)
      FileUtils.rm_f(path)
      # EXCL: in a folder that every user can write to, never follow what someone else put there.
      @file = File.new(path, File::WRONLY | File::CREAT | File::EXCL, 0o644)
      @file.chmod(0o644)
    end
  end
end

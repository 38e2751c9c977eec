# frozen_string_literal: true

require "fileutils"
require "zlib"

module WatchdogSidecar
  # The file `<counter_dir>/<pid>` of one process (docs/counter-file.md). One writer at a time.
  class CounterFile
    DEFAULT_DIR = RUBY_PLATFORM.include?("linux") ? "/dev/shm/watchdog-sidecar" : "/tmp/watchdog-sidecar"
    CHECK_EVERY_MS = 1000
    HEX = Array.new(256) { |byte| format("%02x", byte) }.freeze # `format` for each write is three times as slow

    def initialize
      @file = nil
      @start = ""
      @check_at = 0
    end

    # Appends to `line`. Trouble with the file is swallowed: it must never reach the job.
    def write(line, now_ms)
      if now_ms >= @check_at
        @check_at = now_ms + CHECK_EVERY_MS
        reopen unless in_place?
      end
      return unless @file

      crc = Zlib.crc32(line << @start)
      @file.pwrite("#{line} sum=#{HEX[crc >> 24]}#{HEX[crc >> 16 & 255]}#{HEX[crc >> 8 & 255]}#{HEX[crc & 255]}\n", 0)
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
      @start = start_field
      dir = File.dirname(path)
      FileUtils.mkdir_p(dir) && File.chmod(0o1777, dir) unless File.directory?(dir)
      FileUtils.rm_f(path)
      # EXCL: in a folder that every user can write to, never follow what someone else put there.
      @file = File.new(path, File::WRONLY | File::CREAT | File::EXCL, 0o644)
      @file.chmod(0o644)
    end

    def start_field
      " start=#{File.binread("/proc/self/stat").rpartition(")").last.split[19]}"
    rescue SystemCallError
      ""
    end
  end
end

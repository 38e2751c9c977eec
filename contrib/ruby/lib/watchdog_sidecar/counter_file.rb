# frozen_string_literal: true

require "zlib"

module WatchdogSidecar
  # The file `<counter_dir>/<pid>` of one process (docs/counter-file.md). One writer at a time.
  class CounterFile
    DEFAULT_DIR = RUBY_PLATFORM.include?("linux") ? "/dev/shm/watchdog-sidecar" : "/tmp/watchdog-sidecar"
    CHECK_EVERY_MS = 1000
    # An app may close every descriptor, and then get our number for a file of its own. `pwrite` never moves a
    # file's position, so ours is left at this unlikely one, which is quicker to check than its inode.
    OUR_POSITION = 0x77646F67

    def self.folder
      given = ENV["WATCHDOG_COUNTER_DIR"].to_s
      given.empty? ? DEFAULT_DIR : given
    end

    def initialize
      @file = nil
      @check_at = 0
    end

    # Appends to `line`. Trouble with the file is swallowed: it must never reach the job.
    def write(line, now_ms)
      if now_ms >= @check_at
        @check_at = now_ms + CHECK_EVERY_MS
        reopen unless ours? && File.identical?(@file, path)
      elsif @file && !ours?
        reopen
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
      return unless ours?

      @file.autoclose = true
      @file.close
    rescue SystemCallError, IOError
      nil
    ensure
      @file = nil
    end

    private

    def path
      File.join(CounterFile.folder, Process.pid.to_s)
    end

    def ours?
      @file && @file.sysseek(0, IO::SEEK_CUR) == OUR_POSITION
    rescue SystemCallError, IOError
      false
    end

    def reopen
      close
      dir = File.dirname(path)
      make_folder(dir) && File.chmod(0o1777, dir) unless File.directory?(dir)
      File.unlink(path) if File.symlink?(path) || File.exist?(path)
      # EXCL: in a folder that every user can write to, never follow what someone else put there.
      @file = File.new(path, File::WRONLY | File::CREAT | File::EXCL, 0o644)
      @file.autoclose = false # or the garbage collector would close that number, whoever has it by then
      @file.sysseek(OUR_POSITION)
      @file.chmod(0o644)
    end

    # Not FileUtils: loading that gem before Bundler does can clash with the version in the app's Gemfile.
    def make_folder(dir)
      make_folder(File.dirname(dir)) unless File.exist?(File.dirname(dir))
      Dir.mkdir(dir)
    end
  end
end

# frozen_string_literal: true

require_relative "watchdog_sidecar/reporter"

# Tells watchdog-sidecar about the jobs of this process.
module WatchdogSidecar
  @reporter = Reporter.new

  class << self
    attr_reader :reporter

    # Counts the block as one job, and reports it as in progress while it runs.
    def job(name = nil)
      token = @reporter.begin(name)
      yield
    ensure
      @reporter.finish(token)
    end
  end
end

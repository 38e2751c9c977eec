# frozen_string_literal: true

require_relative "watchdog_sidecar/asking"
require_relative "watchdog_sidecar/deferred_term"
require_relative "watchdog_sidecar/reporter"
require_relative "watchdog_sidecar/whole"

# Tells watchdog-sidecar about the jobs of this process.
module WatchdogSidecar
  @reporter = Reporter.new

  class << self
    attr_reader :reporter

    # Counts the block as one job, and reports it as in progress while it runs.
    def job(name = nil)
      token = @reporter.begin(name)
      DeferredTerm.job_began(token)
      yield
    ensure
      @reporter.finish(token)
      DeferredTerm.job_ended(token)
    end
  end
end

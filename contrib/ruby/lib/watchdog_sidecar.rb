# frozen_string_literal: true

require_relative "watchdog_sidecar/deferred_term"
require_relative "watchdog_sidecar/reporter"

# Tells watchdog-sidecar about the jobs of this process.
module WatchdogSidecar
  @reporter = Reporter.new

  class << self
    attr_reader :reporter

    # An adapter relies on the insides of its server, so it leaves alone a version that it does not know.
    def known_version?(version, oldest:, too_new:)
      numbers = ->(text) { text.scan(/\d+/).map(&:to_i) }
      (numbers[version] <=> numbers[oldest]) >= 0 && (numbers[version] <=> numbers[too_new]).negative?
    end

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

# frozen_string_literal: true

# The jobs that Resque workers run. Each writes its start and its end to the file `ledger`.
require "resque"
require "resque-multi-job-forks" if ENV["JOBS_PER_FORK"]

Resque.redis = Redis.new(url: ENV.fetch("REDIS_URL"))
KEPT = ["x" * (ENV["BALLAST"].to_i << 20)]
sleep 0.02 while File.exist?("booting")
raise "broken on purpose" if File.exist?("broken")

at_exit { sleep 0.1 while File.exist?("linger") }

class Mail
  # Without `seconds`, it runs until the file `release` exists.
  def self.perform(number, seconds, mebibytes)
    ballast = "x" * (mebibytes << 20)
    File.write("ledger", "started #{number} #{Process.pid}\n", mode: "a")
    seconds ? sleep(seconds) : (sleep 0.02 until File.exist?("release"))
    File.write("ledger", "done #{number} #{Process.pid}\n", mode: "a")
    ballast.size
  end
end

class Report < Mail; end

class Leak
  def self.perform(number, seconds, mebibytes)
    KEPT << "x" * (mebibytes << 20)
    Mail.perform(number, seconds, 0)
  end
end

class Retitled
  def self.perform(*arguments)
    $0 = "importing"
    Mail.perform(*arguments)
  end
end

if ENV["ACTIVE_JOB"]
  require "active_job"
  # Resque 3 builds on a class that came with Rails 7.2.
  ActiveJob::QueueAdapters::AbstractAdapter = Class.new if ActiveJob.version < Gem::Version.new("7.2")
  require "active_job/queue_adapters/resque_adapter"

  class InvoiceJob < ActiveJob::Base
    def perform(*arguments)
      Mail.perform(*arguments)
    end
  end

  class ExportJob < InvoiceJob; end
end

# frozen_string_literal: true

# `ruby preload.rb COUNT` keeps COUNT Resque workers alive. It forks them, so a restart costs no boot.
require_relative "jobs"

start = lambda do
  fork do
    Process.setpgrp # as resque-pool does
    Resque::Worker.new.work(ENV["INTERVAL"])
  end
end
Integer(ARGV[0]).times { start.call }
start.call while Process.wait

# frozen_string_literal: true

# `ruby preload.rb COUNT` keeps COUNT Resque workers alive. It forks them, so a restart costs no boot.
require_relative "jobs"

start = -> { fork { Resque::Worker.new.work(ENV["INTERVAL"]) } }
Integer(ARGV[0]).times { start.call }
start.call while Process.wait

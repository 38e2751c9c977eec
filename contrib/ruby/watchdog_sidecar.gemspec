# frozen_string_literal: true

Gem::Specification.new do |spec|
  spec.name = "watchdog_sidecar"
  spec.version = "0.3.0"
  spec.summary = "Reports Resque and Sidekiq jobs and Rack requests to watchdog-sidecar"
  spec.authors = ["The watchdog-sidecar contributors"]
  spec.license = "MIT"
  spec.required_ruby_version = ">= 2.7"
  spec.files = Dir.glob("lib/**/*.rb", base: __dir__)
end

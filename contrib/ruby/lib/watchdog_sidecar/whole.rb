# frozen_string_literal: true

require_relative "relied_on"

module WatchdogSidecar
  # An adapter relies on the insides of its server. So it checks them all first, and attaches whole or not at all.
  module Whole
    @said = []

    class << self
      # Why the adapter cannot attach, or nil. `key` is one of RELIED_ON. Call it before anything is patched.
      def lacking(key)
        missing = RELIED_ON.fetch(key).find { |name| !exists?(name) }
        "it finds no #{missing}" if missing
      end

      # Why the adapter cannot attach to this version, or nil. `majors` is a range such as 5..8.
      def unknown_version(server, version, majors)
        "it does not know #{server} #{version}" unless majors.cover?(version.to_i)
      end

      # One line for the whole server, if its master is the first to say it.
      def say_why(adapter, why)
        return if @said.include?(why)

        @said << why
        $stderr.puts "watchdog-sidecar: the #{adapter} adapter stays out: #{why}" # `warn` is silent under -W0
      rescue SystemCallError, IOError
        nil
      end

      # Call it in a worker, never in a master: a process that reports is taken for a worker.
      def stay_out(adapter, why)
        say_why(adapter, why)
        WatchdogSidecar.reporter.announce(adapter: adapter, drains: 0, asks: nil, why: Reporter.encoded(why))
      end

      # Around an adapter's own code in a worker, never the server's or the app's. An error goes no further.
      def or_stay_out(adapter)
        yield
      rescue StandardError => e
        stay_out(adapter, "it ran into #{e.class}: #{e.message.scrub[/.*/]}")
        nil
      end

      private

      def exists?(name)
        owner, method = name.split("#")
        owner = Object.const_get(owner)
        owner.method_defined?(method) || owner.private_method_defined?(method)
      rescue ScriptError, StandardError # an autoload can raise anything
        false
      end
    end
  end
end

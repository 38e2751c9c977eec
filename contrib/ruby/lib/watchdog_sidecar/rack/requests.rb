# frozen_string_literal: true

require_relative "../../watchdog_sidecar"

module WatchdogSidecar
  # Reports Rack requests as jobs, under names that are few and hold no user data.
  module Requests
    TOKEN = "watchdog_sidecar.token"
    # A segment that is not a plain word or a version: it has a digit or a symbol, crowded capitals, or is long.
    ID_LIKE = %r{/(?!v\d+(?:/|\z))(?:[^/]*?(?:[^A-Za-z_./-]|[A-Z][^/]?[A-Z])|[^/]{33})[^/]*}.freeze
    # The first word after any `/api/v2`. A later one could be somebody's name.
    AFTER_THE_START = %r{\A((?:/api|/v\d+)*/(?!(?:api|v\d+)/)[^/]*(?:/:id)*)/(?!:id(?:/|\z)).+}.freeze
    MAX_PATH_BYTES = 256
    MAX_CACHED_PATHS = 256

    @names = {}

    class << self
      def begin(env)
        Whole.or_stay_out("rack") do
          env[TOKEN] = reconnects?(env) ? nil : WatchdogSidecar.reporter.begin(route(env))
        end
      end

      def finish(env)
        return unless env && (token = env[TOKEN])

        env[TOKEN] = nil
        WatchdogSidecar.reporter.finish(token)
      end

      def begun?(env)
        env.key?(TOKEN)
      end

      def running?(env)
        !env[TOKEN].nil?
      end

      # A websocket or an EventSource: it never finishes, and its client reconnects.
      def reconnects?(env)
        return false unless env["REQUEST_METHOD"] == "GET"

        env["HTTP_ACCEPT"] == "text/event-stream" || env["HTTP_UPGRADE"]&.casecmp?("websocket")
      end

      def route(env)
        method, path = env["REQUEST_METHOD"], env["REQUEST_PATH"] || env["PATH_INFO"] || "/"
        key = path.hash ^ method.hash # a string as the key would be copied and interned, for each new id
        @names[key] || remember(key, "#{method} #{start_of(path)}")
      end

      private

      def start_of(path)
        path = path.b[0, MAX_PATH_BYTES] if path.bytesize > MAX_PATH_BYTES || !path.ascii_only?
        path.gsub(ID_LIKE, "/:id").sub(AFTER_THE_START, '\1/*')
      end

      def remember(key, name)
        @names.clear if @names.size >= MAX_CACHED_PATHS
        @names[key] = name
      end
    end
  end
end

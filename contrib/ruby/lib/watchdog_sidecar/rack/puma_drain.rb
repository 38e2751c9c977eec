# frozen_string_literal: true

require_relative "requests"

module WatchdogSidecar
  # Waits for the clients of a puma that accepts no more, and answers with `Connection: close`.
  class PumaDrain
    # How long a silent connection is kept for a request that its client may be about to send.
    LINGER_SECONDS = 2
    POLL_SECONDS = 0.02
    RESPONSE = "watchdog_sidecar.response"

    def initialize(stream_seconds:)
      @stream_seconds = stream_seconds || 30
      @cut_at = {}.compare_by_identity
    end

    # The block says whether puma's own stop has begun. That stop then takes over the requests in progress.
    def wait(&stopping)
      # puma hands clients between its threads and keeps no list. One walk of the heap spares each request that.
      @clients = ObjectSpace.each_object(::Puma::Client).select(&:env)
      @linger_until = now + LINGER_SECONDS
      while lingering?
        # A request whose body is still arriving is no job yet, so the watchdog would take the worker for idle.
        WatchdogSidecar.reporter.keep_busy { pause(&stopping) while lingering? && receiving? } if receiving?
        pause(&stopping)
      end
      @clients.each { |client| cut(client) if Requests.reconnects?(client.env) } unless stopping.call
    end

    private

    def lingering?
      @clients.select! { |client| open?(client) }
      @clients.any? && now < @linger_until
    end

    def pause
      sleep POLL_SECONDS
      return if yield

      cut_endless_streams
      @linger_until = now + LINGER_SECONDS if receiving? || @clients.any? { |client| Requests.running?(client.env) }
    end

    def open?(client)
      !client.hijacked && !client.to_io.closed?
    end

    def receiving?
      @clients.any? { |client| client.env.key?("REQUEST_METHOD") && !Requests.begun?(client.env) }
    end

    # A response that has no length, and is no file to save, may never end. It gets the time that puma would give it.
    def cut_endless_streams
      @clients.each do |client|
        cut(client) if endless?(client.env) && now >= (@cut_at[client.env] ||= now + @stream_seconds)
      end
    end

    def endless?(env)
      _status, headers, body = env[RESPONSE]
      return false if !headers || body.respond_to?(:to_ary) || body.respond_to?(:to_path)

      headers.none? { |name, _| name.to_s.match?(/\Acontent-(length|disposition)\z/i) }
    end

    # The app finds out when it next writes.
    def cut(client)
      Requests.finish(client.env)
      client.to_io.shutdown if open?(client)
    rescue SystemCallError, IOError
      nil
    end

    def now
      Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end
  end
end

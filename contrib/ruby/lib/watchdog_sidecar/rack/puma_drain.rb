# frozen_string_literal: true

require_relative "requests"

module WatchdogSidecar
  # Waits for the clients of a puma that accepts no more, and answers with `Connection: close`.
  class PumaDrain
    # How long a silent connection is kept for a request that its client may be about to send.
    LINGER_SECONDS = 2
    POLL_SECONDS = 0.02
    RESPONSE = "watchdog_sidecar.response"

    def initialize
      @endless = @cut = 0
      @cut_is_due = @waiting = false
      @looking = Mutex.new
      Thread.new { Whole.or_stay_out("rack") { watch_streams_until_waiting } }
    end

    # Safe in a signal trap.
    def cut_streams
      @cut_is_due = true
    end

    # The block says whether puma's own stop has begun. That stop then takes over the requests in progress.
    def wait(&stopping)
      @waiting = true
      @clients = find_clients
      @linger_until = now + LINGER_SECONDS
      while lingering?
        # A request whose body is still arriving is no job yet, so the watchdog would take the worker for idle.
        WatchdogSidecar.reporter.keep_busy { pause(&stopping) while lingering? && receiving? } if receiving?
        pause(&stopping)
      end
      @clients.each { |client| cut(client) if Requests.reconnects?(client.env) } unless stopping.call
    end

    private

    # puma hands clients between its threads and keeps no list. One walk of the heap spares each request that.
    def find_clients
      ObjectSpace.each_object(::Puma::Client).select(&:env)
    end

    # Before puma 7, the accept loop cannot call `wait` while every thread is busy, as it may be in a stream.
    def watch_streams_until_waiting
      sleep 0.5
      clients = nil
      until @waiting
        look_at_streams(clients ||= find_clients)
        sleep POLL_SECONDS
      end
    end

    def lingering?
      @clients.select! { |client| open?(client) }
      @clients.any? && now < @linger_until
    end

    def pause
      sleep POLL_SECONDS
      return if yield

      look_at_streams(@clients)
      @linger_until = now + LINGER_SECONDS if receiving? || @clients.any? { |client| Requests.running?(client.env) }
    end

    def open?(client)
      !client.hijacked && !client.to_io.closed?
    end

    def receiving?
      @clients.any? { |client| client.env.key?("REQUEST_METHOD") && !Requests.begun?(client.env) }
    end

    def look_at_streams(clients)
      @looking.synchronize do
        streams = clients.select { |client| Requests.running?(client.env) && endless?(client.env) }
        if @cut_is_due
          @cut_is_due = false
          cut_and_report(streams.shift) until streams.empty?
        end
        WatchdogSidecar.reporter.announce(endless: @endless = streams.size) if streams.size != @endless
      end
    end

    def cut_and_report(client)
      WatchdogSidecar.reporter.announce(cut: @cut += 1, cut_job: Reporter.encoded(Requests.route(client.env)))
      cut(client)
    end

    # A response that has no length, and is no file to save, may never end.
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

# frozen_string_literal: true

require "socket"

module WatchdogSidecar
  # Closes the listeners of a single puma, so that new clients are refused and their balancer tries another server.
  #
  # Closing a listener resets the clients that wait at it, so those are accepted first. The listener's object then
  # stands in for it, and hands them to puma's accept loop.
  class PumaBacklog
    def initialize(listeners)
      @writers = [] # kept open, or the stand-ins would be readable for ever
      @waiting = listeners.map { |listener| replace(listener.to_io) }
    end

    def empty?
      @waiting.all?(&:empty?)
    end

    private

    def replace(listener)
      reader, writer = UNIXSocket.pair
      @writers << writer
      clients = accept_all(listener)
      listener.reopen(reader)
      reader.close
      writer.write("." * clients.size) # so it is readable while it has clients
      listener.define_singleton_method(:accept_nonblock) { read_nonblock(1) && clients.shift }
      clients
    end

    def accept_all(listener)
      clients = []
      clients << listener.accept_nonblock while clients.size < Socket::SOMAXCONN
      clients
    rescue SystemCallError # none is left, or no descriptor
      clients
    end
  end
end

# frozen_string_literal: true

module WatchdogSidecar
  # What this process's memory is made of, as far as Ruby's own API tells. It runs none of the app's code.
  module Heap
    SLOT_BYTES = 40
    SEARCH_SECONDS = 0.8
    FEWEST_ENTRIES = 8
    SAMPLE = 32
    MOST_OBJECTS_IN_A_SAMPLE = 20_000
    LEAST_BYTES = 2**20
    MOST_HOLDERS = 12

    class << self
      # Ruby does not tell what it has from malloc, so all that is not in its own pages counts as buffers.
      def make_up
        slots = GC.stat
        objects, free = slots[:heap_live_slots] * SLOT_BYTES, slots[:heap_free_slots] * SLOT_BYTES
        heap = own_rss
        { heap: heap, objects: objects, free: free, buffers: [heap - objects - free, 0].max }
      end

      # Returns by how much the process has shrunk. Memory is given back to malloc only by a collection.
      def trim
        before = own_rss
        GC.start
        malloc_trim&.call(0)
        [before - own_rss, 0].max
      end

      # The largest collections that a constant, or a variable of a class or a module, refers to.
      def holders
        require "objspace"
        deadline = now + SEARCH_SECONDS
        found = {}.compare_by_identity
        ObjectSpace.each_object(Module).to_a.each do |owner|
          break if now > deadline

          each_collection(owner) { |name, one| found[one] ||= holder(name, one) }
          Thread.pass
        end
        { holders: found.values.select { _1[:size] >= LEAST_BYTES }.max_by(MOST_HOLDERS) { _1[:size] } }
      end

      private

      def now
        Process.clock_gettime(Process::CLOCK_MONOTONIC)
      end

      def own_rss
        File.binread("/proc/self/status")[/^RssAnon:\s*(\d+)/, 1].to_i * 1024
      rescue SystemCallError
        0
      end

      def malloc_trim
        require "fiddle"
        Fiddle::Function.new(Fiddle::Handle::DEFAULT["malloc_trim"], [Fiddle::TYPE_SIZE_T], Fiddle::TYPE_INT)
      rescue LoadError, StandardError
        nil # not glibc, or the app's bundle has no fiddle
      end

      # Calls the method as Ruby itself defines it, whatever the app has put in its place.
      def stock(owner, method, receiver, *arguments)
        owner.instance_method(method).bind_call(receiver, *arguments)
      end

      def each_collection(owner)
        return unless (name = stock(Module, :name, owner))

        named_values(owner).each do |suffix, value|
          yield "#{name}#{suffix}", value if (Array === value || Hash === value) && size_of(value) >= FEWEST_ENTRIES
        end
      end

      def named_values(owner)
        loaded = stock(Module, :constants, owner, false).reject { stock(Module, :autoload?, owner, _1) }
        shared, own = stock(Module, :class_variables, owner, false), stock(Kernel, :instance_variables, owner)
        loaded.map { ["::#{_1}", stock(Module, :const_get, owner, _1, false)] } +
          shared.map { [".#{_1}", stock(Module, :class_variable_get, owner, _1)] } +
          own.map { [".#{_1}", stock(Kernel, :instance_variable_get, owner, _1)] }
      rescue NameError
        []
      end

      def size_of(collection)
        stock(Array === collection ? Array : Hash, :size, collection)
      end

      # What the entries share is found below the first, and so counts only once.
      def holder(name, collection)
        entries = Array === collection ? collection : stock(Hash, :values, collection)
        count = size_of(entries)
        taken = [count, SAMPLE].min
        sample = Array.new(taken) { |index| stock(Array, :at, entries, index * count / taken) }
        (seen = {}.compare_by_identity)[collection] = true
        shared = bytes_below(sample.shift, seen)
        each = sample.sum { bytes_below(_1, seen) } / [sample.size, 1].max
        { name: name, size: ObjectSpace.memsize_of(collection) + shared + each * (count - 1), entries: count }
      end

      def bytes_below(object, seen)
        bytes, pending = 0, [object]
        while !pending.empty? && seen.size < MOST_OBJECTS_IN_A_SAMPLE
          one = pending.pop
          next if Module === one || ObjectSpace::InternalObjectWrapper === one || seen.key?(one)

          seen[one] = true
          bytes += ObjectSpace.memsize_of(one)
          pending.concat(ObjectSpace.reachable_objects_from(one) || [])
        end
        bytes
      end
    end
  end
end

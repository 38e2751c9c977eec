# The suite's app for Rack: see app.py.
mark = ->(name) { File.write("#{name}.#{Process.pid}", "") }
wait_for_release = -> { sleep 0.1 until File.exist?("release") }

mark.call("loaded")
raise "broken on purpose" if File.exist?("broken")

at_exit do
  sleep 0.1 while File.exist?("linger")
  mark.call("ended")
end

run(lambda do |env|
  env["rack.input"]&.read
  case env["PATH_INFO"]
  when "/fail" then raise "failing on purpose"
  when "/stream", "/events"
    parts = Enumerator.new do |body|
      body << Process.pid.to_s
      wait_for_release.call
      body << "\n"
    end
    next [200, { "content-type" => env["PATH_INFO"] == "/events" ? "text/event-stream" : "text/plain" }, parts]
  when %r{\A/long/(.*)}
    mark.call(Regexp.last_match(1))
    wait_for_release.call
  end
  [200, { "content-length" => "#{Process.pid}\n".size.to_s }, ["#{Process.pid}\n"]]
end)

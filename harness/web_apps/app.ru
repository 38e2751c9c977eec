# The test app for Rack: see app.py.
require "watchdog_sidecar/rack" if ENV["ADAPTER"]

if File.exist?("broken")
  File.write("failed.#{Process.pid}", "")
  raise "broken on purpose"
end
sleep ENV["BOOT_SECONDS"].to_f
File.write("stalled.#{Process.pid}", "") && sleep(0.02) while File.exist?("stall")

kept = []
hold = lambda do
  File.write("holding.#{Process.pid}", "")
  sleep 0.02 until File.exist?("release")
end

run(lambda do |env|
  env["rack.input"]&.read
  kept << "x" * (30 << 20) if env["PATH_INFO"].start_with?("/heavy/")
  case env["PATH_INFO"]
  when "/stream"
    next [200, {}, Enumerator.new { |out| out << Process.pid.to_s; sleep 0.002; out << "\n" }]
  when "/heavy/stream"
    next [200, {}, Enumerator.new { |out| out << Process.pid.to_s; hold.call; out << "\n" }]
  when "/hold", "/heavy/hold" then hold.call
  when %r{\A/sleep/(.*)} then sleep $1.to_f
  else sleep 0.002
  end
  [200, { "Content-Length" => "#{Process.pid}\n".size.to_s }, ["#{Process.pid}\n"]]
end)

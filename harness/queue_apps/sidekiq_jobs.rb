# frozen_string_literal: true

# The jobs that Sidekiq runs. Each writes its start and its end to the file `ledger`.
sleep 0.02 while File.exist?("booting")
raise "broken on purpose" if File.exist?("broken")

at_exit { sleep 0.1 while File.exist?("linger") }

class Mail
  include Sidekiq::Worker

  # Without `seconds`, it runs until the file `release` exists.
  def perform(number, seconds, _mebibytes)
    File.write("ledger", "started #{number} #{Process.pid}\n", mode: "a")
    seconds ? sleep(seconds) : (sleep 0.02 until File.exist?("release"))
    File.write("ledger", "done #{number} #{Process.pid}\n", mode: "a")
  end
end

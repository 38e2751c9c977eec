# frozen_string_literal: true

module WatchdogSidecar
  # The methods inside each server that its adapter relies on, and that the server's next release may change.
  # whole.rb checks them, and a test renames each in a copy of the server.
  #
  # A key is the server's gem. A second word says when that list applies: from a major version on, or with an option.
  RELIED_ON = {
    "puma" => %w[
      Puma::Server#inherit_binder
      Puma::Server#handle_request
      Puma::Server#handle_check
      Puma::Server#notify_safely
      Puma::Server#begin_restart
      Puma::Binder#ios
      Puma::Client#hijacked
      Puma::Launcher#restart!
      Puma::Cluster#cull_workers
      Puma::Cluster::WorkerHandle#started_at
      Puma::Cluster::WorkerHandle#booted?
    ],
    "solid_queue" => %w[
      SolidQueue::Worker#poll
      SolidQueue::Worker#pool
      SolidQueue::Pool#idle_threads
    ],
    "unicorn" => %w[
      Unicorn::HttpServer#build_app!
      Unicorn::HttpServer#process_client
      Unicorn::HttpServer#nuke_listeners!
      Unicorn::Worker#tick=
    ],
    "unicorn gc_between_requests" => %w[
      Unicorn::HttpServer#init_worker_process
      Unicorn::HttpServer#process_client
    ],
    "unicorn term_as_quit" => %w[
      Unicorn::HttpServer#init_worker_process
      Unicorn::HttpServer#kill_each_worker
    ],
    "resque" => %w[
      Resque::Worker#startup
      Resque::Worker#working_on
      Resque::Worker#done_working
      Resque::Worker#shutdown
    ],
    "sidekiq 7" => %w[
      Sidekiq::Config#capsules
    ]
  }.freeze
end

image: registry.example.com/watchdog-example
replicas: 2

watchdog-sidecar:
  image: registry.example.com/watchdog-sidecar
  config: |
    listen: 0.0.0.0:10393
    log_format: json
    pools:
      web:
        runtime: gunicorn
        max_rss: 200MiB..250MiB
        max_jobs: 2000..3000
        max_pool_memory: 85%  # of the app container's memory limit

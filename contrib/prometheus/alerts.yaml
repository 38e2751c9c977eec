groups:
  - name: watchdog-sidecar
    rules:
      - alert: WatchdogRecycleStorm
        # Recycles by age and job count are planned, so they are left out.
        expr: |
          sum without (reason) (increase(watchdog_recycles_total{reason!~"age|jobs"}[15m]))
            / clamp_min(max_over_time(watchdog_workers[15m]), 1) > 3
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} recycles each worker over 3 times in 15 minutes.
          description: A leak has got worse, or a limit is too low. `watchdog status` shows reasons and verdicts.

      - alert: WatchdogKills
        expr: increase(watchdog_signals_total{signal="KILL"}[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: A worker or job of pool {{ $labels.pool }} on {{ $labels.instance }} was sent KILL.
          description: It broke a hard or job limit, or did not stop in time. Its work in progress was cut short.

      - alert: WatchdogOomKill
        expr: increase(watchdog_unasked_exits_total{cause="oom"}[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: The kernel OOM-killed a worker or job of pool {{ $labels.pool }} on {{ $labels.instance }}.
          description: No limit acted in time. Set `max_pool_memory` to 85%, or see the log for what holds the memory.

      - alert: WatchdogJobHangs
        # Usual is what the oldest job's age stayed below for 99% of a day, up to an hour ago.
        expr: |
          (watchdog_job_oldest_seconds > 300)
            > 3 * quantile_over_time(0.99, watchdog_job_oldest_seconds[1d] offset 1h)
        labels:
          severity: warning
        annotations:
          summary: A job of pool {{ $labels.pool }} on {{ $labels.instance }} has run far longer than usual.
          description: '`watchdog status` names it, and `watchdog why PID` shows where it is. `max_job_time` ends such jobs.'

      - alert: WatchdogPoolHeld
        # Any cause, since one may follow another. Permission has an alert of its own, and a pause is meant.
        expr: max without (cause) (watchdog_pool_held{cause!~"permission|paused"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Recycles of pool {{ $labels.pool }} on {{ $labels.instance }} are held.
          description: Workers stay over their limits meanwhile. `watchdog status` names the cause and what to do.

      - alert: WatchdogRuleBlind
        expr: watchdog_rule_blind == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Rule {{ $labels.reason }} of pool {{ $labels.pool }} on {{ $labels.instance }} cannot be judged.
          description: That limit is not enforced on some or all workers. `watchdog status` says why.

      - alert: WatchdogOnlyObserving
        expr: watchdog_pool_observing == 1
        for: 3d
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} has been observed, and not protected, for 3 days.
          description: Set the limit that `watchdog status` suggests, and remove `mode` or `--dry-run`.

      - alert: WatchdogNothingMatched
        expr: watchdog_workers == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} on {{ $labels.instance }} has no workers.
          description: If they are running, `watchdog ps` says why they do not match.

      - alert: WatchdogCannotSignal
        # Not increase(): this is counted at first sight of a worker, which is often before the first scrape.
        expr: watchdog_errors_total{kind="permission"} > 0
        labels:
          severity: critical
        annotations:
          summary: The watchdog on {{ $labels.instance }} may not signal workers of pool {{ $labels.pool }}.
          description: No limit is enforced on them. Restart it as the workers' user, or with CAP_KILL.

      - alert: WatchdogLoopStalled
        expr: timestamp(watchdog_last_poll_timestamp_seconds) - watchdog_last_poll_timestamp_seconds > 120
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The watchdog on {{ $labels.instance }} has stopped looking at workers.
          description: No limit is enforced. Restart it.

      - alert: WatchdogDown
        # Whatever the scrape job is called: a target that was a watchdog within the last day.
        expr: up == 0 and on (job, instance) last_over_time(watchdog_build_info[1d])
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The watchdog on {{ $labels.instance }} does not answer.
          description: If it is not running, no limit is enforced. Read its log.

      - alert: WatchdogReloadFailed
        expr: watchdog_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The watchdog on {{ $labels.instance }} refused its config file.
          description: It keeps its old config or, if it has none, watches nothing. `watchdog check` names the mistake.

# promtool test rules contrib/prometheus/alerts_test.yaml
# Each case lists all that fires, so it also shows that nothing else does.
rule_files: [alerts.yaml]
tests:
  - name: a storm is relative to the pool's size, and planned recycles are none
    interval: 1m
    input_series:
      - {series: 'watchdog_workers{pool="small"}', values: 2x30}
      - {series: 'watchdog_recycles_total{pool="small", reason="rss"}', values: 0+0.3x30}
      - {series: 'watchdog_recycles_total{pool="small", reason="cpu"}', values: 0+0.3x30}
      - {series: 'watchdog_workers{pool="large"}', values: 50x30}
      - {series: 'watchdog_recycles_total{pool="large", reason="rss"}', values: 0+2x30}
      - {series: 'watchdog_recycles_total{pool="large", reason="jobs"}', values: 0+99x30}
    promql_expr_test:
      - expr: &firing sum without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="WatchdogRecycleStorm", pool="small"}', value: 1}

  - name: one KILL fires for 15 minutes, and TERM does not
    interval: 1m
    input_series:
      - {series: 'watchdog_signals_total{pool="web", signal="KILL"}', values: 0x4 1x30}
      - {series: 'watchdog_signals_total{pool="web", signal="TERM"}', values: 0+1x35}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="WatchdogKills", pool="web", signal="KILL"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: a long hold fires even if its cause changes, and a short one does not
    interval: 1m
    input_series:
      - {series: 'watchdog_pool_held{pool="web", cause="not_ready"}', values: 1x5 0x9}
      - {series: 'watchdog_pool_held{pool="web", cause="no_replacement"}', values: 0x5 1x9}
      - {series: 'watchdog_pool_held{pool="mail", cause="slow_stop"}', values: 0x7 1x7}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="WatchdogPoolHeld", pool="web"}', value: 1}

  - name: an empty pool fires, and one whose app starts late does not
    interval: 1m
    input_series:
      - {series: 'watchdog_workers{pool="web"}', values: 0x12}
      - {series: 'watchdog_workers{pool="mail"}', values: 0x8 3x3}
    promql_expr_test:
      - {expr: *firing, eval_time: 8m, exp_samples: []}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="WatchdogNothingMatched", pool="web"}', value: 1}

  - name: a refusal from before the first scrape fires, as one alert, until a restart
    interval: 1m
    input_series:
      - {series: 'watchdog_errors_total{pool="web", kind="permission"}', values: 3x60 0x5}
      - {series: 'watchdog_errors_total{pool="web", kind="hook"}', values: 0+1x65}
      - {series: 'watchdog_pool_held{pool="web", cause="permission"}', values: 1x60 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="WatchdogCannotSignal", pool="web", kind="permission"}', value: 1}
      - {expr: *firing, eval_time: 62m, exp_samples: []}

  - name: a loop that stands still fires, and missed scrapes do not
    interval: 1m
    input_series:
      - {series: 'watchdog_last_poll_timestamp_seconds{instance="stalled"}', values: 0+60x5 300x5}
      - {series: 'watchdog_last_poll_timestamp_seconds{instance="well"}', values: 0+60x11}
      - {series: 'watchdog_last_poll_timestamp_seconds{instance="unscraped"}', values: 0+60x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="WatchdogLoopStalled", instance="stalled"}', value: 1}

  - name: a watchdog that is down fires, and another target does not
    interval: 1m
    input_series:
      - {series: 'up{job="any", instance="a"}', values: 1x2 0x60}
      - {series: 'watchdog_build_info{job="any", instance="a", version="1"}', values: 1x2 stale}
      - {series: 'up{job="node", instance="a"}', values: 1x2 0x60}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="WatchdogDown", job="any", instance="a"}', value: 1}

  - name: a failed reload fires, unless it is mended soon
    interval: 1m
    input_series:
      - {series: 'watchdog_config_last_reload_successful{instance="left"}', values: 1 0x9}
      - {series: 'watchdog_config_last_reload_successful{instance="mended"}', values: 1 0x2 1x6}
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: []}
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="WatchdogReloadFailed", instance="left"}', value: 1}

  - name: a rule that stays blind fires, and one that recovers does not
    interval: 1m
    input_series:
      - {series: 'watchdog_rule_blind{pool="web", reason="pss"}', values: 1x10}
      - {series: 'watchdog_rule_blind{pool="web", reason="jobs"}', values: 1x3 0x7}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="WatchdogRuleBlind", pool="web", reason="pss"}', value: 1}

  - name: an OOM kill fires, and a server's own restarts do not
    interval: 1m
    input_series:
      - {series: 'watchdog_unasked_exits_total{pool="web", cause="oom"}', values: 0x4 1x10}
      - {series: 'watchdog_unasked_exits_total{pool="web", cause="exit"}', values: 0+50x14}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="WatchdogOomKill", pool="web", cause="oom"}', value: 1}

  - name: observing fires once it is forgotten
    interval: 4m
    input_series:
      - {series: 'watchdog_pool_observing{pool="web"}', values: 1x1100}
    promql_expr_test:
      - {expr: *firing, eval_time: 2d, exp_samples: []}
      - expr: *firing
        eval_time: 73h
        exp_samples:
          - {labels: '{alertname="WatchdogOnlyObserving", pool="web"}', value: 1}

  - name: a job that is far older than usual fires, and one in a pool of long jobs does not
    interval: 1m
    input_series:
      - {series: 'watchdog_job_oldest_seconds{pool="web"}', values: 1x100 0+60x10}
      - {series: 'watchdog_job_oldest_seconds{pool="video"}', values: 0+60x20 0+60x79 0+60x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 104m, exp_samples: []}
      - expr: *firing
        eval_time: 110m
        exp_samples:
          - {labels: '{alertname="WatchdogJobHangs", pool="web"}', value: 1}

# For 'promtool test rules'. In each test, instance a has the trouble and instance b does not.
rule_files: [../../deploy/alerts.yaml]
evaluation_interval: 15s
tests:
  - name: a stuck request alerts even if its stage changes
    interval: 15s
    input_series:
      - series: ttft_oldest_wait_seconds{instance="a", stage="frontend"}
        values: 0 15 0x8
      - series: ttft_oldest_wait_seconds{instance="a", stage="engine"}
        values: 0 0 30 45 0x6
      - series: ttft_oldest_wait_seconds{instance="b", stage="engine"}
        values: 2 12 3 2 1x6
      - series: ttft_longest_gap_seconds{instance="a"}
        values: 0 15 30 45 0x6
      - series: ttft_longest_gap_seconds{instance="b"}
        values: 0 11 0x8
    alert_rule_test:
      - { alertname: LLMRequestsStuck, eval_time: 30s }
      - alertname: LLMRequestsStuck
        eval_time: 45s
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations:
              summary: A request has waited 45s for its first token.
              description: The stage label of ttft_oldest_wait_seconds says where it is.
      - { alertname: LLMRequestsStuck, eval_time: 60s }
      - alertname: LLMStreamsStalled
        eval_time: 45s
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: A stream has had no token for 45s. }

  - name: clients that give up after a long wait are slow, and requests that are refused at once are not
    interval: 1m
    input_series:
      - series: gen_ai_server_time_to_first_token_seconds_bucket{instance="a", stream="true", le="2.5"}
        values: 0+75x15
      - series: gen_ai_server_time_to_first_token_seconds_count{instance="a", stream="true"}
        values: 0+75x15
      - series: ttft_waited_seconds_bucket{instance="a", stream="true", le="2.5"}
        values: 0x15
      - series: ttft_waited_seconds_count{instance="a", stream="true"}
        values: 0+25x15
      - series: gen_ai_server_time_to_first_token_seconds_bucket{instance="b", stream="true", le="2.5"}
        values: 0+74x15
      - series: gen_ai_server_time_to_first_token_seconds_count{instance="b", stream="true"}
        values: 0+75x15
      - series: ttft_waited_seconds_bucket{instance="b", stream="true", le="2.5"}
        values: 0+25x15
      - series: ttft_waited_seconds_count{instance="b", stream="true"}
        values: 0+25x15
    alert_rule_test:
      - alertname: LLMFirstTokensSlow
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, stream: "true", severity: warning }
            exp_annotations:
              summary: 25% of the streamed requests wait over 2.5 s for a token.
              description: ttft report on this host's captures lists the incidents and their causes.

  - name: only new drops alert
    interval: 1m
    input_series:
      - { series: 'ttft_events_lost_total{instance="a"}', values: 0+1x15 }
      - { series: 'ttft_events_lost_total{instance="b"}', values: 7x15 }
      - { series: 'ttft_capture_events_dropped_total{instance="a"}', values: 0+1x15 }
      - { series: 'ttft_capture_events_dropped_total{instance="b"}', values: 7x15 }
      - { series: 'ttft_spans_dropped_total{instance="a"}', values: 0+1x15 }
      - { series: 'ttft_spans_dropped_total{instance="b"}', values: 0 7x14 }
    alert_rule_test:
      - alertname: TTFTLosesEvents
        eval_time: 14m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: ttft is behind, so its figures miss some requests.
              description: Raise --buffer, and give ttft no CPU limit.
      - alertname: TTFTCannotRecord
        eval_time: 14m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations:
              summary: ttft cannot write its captures.
              description: Its log has the error, which is usually a full disk.
      - alertname: TTFTDropsSpans
        eval_time: 14m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: The OpenTelemetry collector does not take ttft's spans. }

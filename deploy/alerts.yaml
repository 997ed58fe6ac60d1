# Prometheus rules for ttft's metrics. Change the thresholds to suit your objectives.
# tests/data/alerts-test.yaml has their tests, for 'promtool test rules'.
groups:
  - name: ttft
    rules:
      - alert: LLMRequestsStuck
        expr: max without (stage) (ttft_oldest_wait_seconds) > 10
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: A request has waited {{ $value | humanizeDuration }} for its first token.
          description: The stage label of ttft_oldest_wait_seconds says where it is.

      - alert: LLMStreamsStalled
        expr: ttft_longest_gap_seconds > 10
        for: 30s
        labels:
          severity: critical
        annotations:
          summary: A stream has had no token for {{ $value | humanizeDuration }}.

      # Requests that never got a token count as slow, which a quantile of TTFT would miss.
      - alert: LLMFirstTokensSlow
        expr: |
          1 - sum without (le) (rate(gen_ai_server_time_to_first_token_seconds_bucket{stream="true", le="2.5"}[5m]))
            / (
              rate(gen_ai_server_time_to_first_token_seconds_count{stream="true"}[5m])
              + rate(ttft_waited_seconds_count{stream="true"}[5m])
              - sum without (le) (rate(ttft_waited_seconds_bucket{stream="true", le="2.5"}[5m]))
            ) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the streamed requests wait over 2.5 s for a token."
          description: ttft report on this host's captures lists the incidents and their causes.

      - alert: TTFTLosesEvents
        expr: increase(ttft_events_lost_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: ttft is behind, so its figures miss some requests.
          description: Raise --buffer, and give ttft no CPU limit.

      - alert: TTFTCannotRecord
        expr: increase(ttft_capture_events_dropped_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: ttft cannot write its captures.
          description: Its log has the error, which is usually a full disk.

      - alert: TTFTDropsSpans
        expr: rate(ttft_spans_dropped_total[5m]) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The OpenTelemetry collector does not take ttft's spans.

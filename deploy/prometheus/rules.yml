groups:
  - name: moegate-load
    rules:
      - record: layer_expert:moegate_choices:rate5m
        expr: sum by (pool, layer, expert) (rate(moegate_router_expert_choices_total[5m]))
      - record: layer:moegate_choices:rate5m
        expr: sum by (pool, layer) (layer_expert:moegate_choices:rate5m)
      - record: layer:moegate_mean_choices:rate5m
        expr: avg by (pool, layer) (layer_expert:moegate_choices:rate5m)
      - record: layer:moegate_busiest_to_mean:ratio5m
        expr: max by (pool, layer) (layer_expert:moegate_choices:rate5m) / (layer:moegate_mean_choices:rate5m > 0)
      - record: layer:moegate_drops:ratio5m
        expr: sum by (pool, layer) (rate(moegate_router_expert_drops_total[5m])) / (layer:moegate_choices:rate5m > 0)
      # E * sum(f * P). Layers that only callers have routed have no P.
      - record: layer:moegate_balance_loss:ratio5m
        expr: |
          sum by (pool, layer) (
            layer_expert:moegate_choices:rate5m
            * sum by (pool, layer, expert) (rate(moegate_router_expert_probability_total[5m]))
          )
          / (layer:moegate_mean_choices:rate5m > 0)
          / (sum by (pool, layer) (rate(moegate_router_expert_probability_total[5m])) > 0)
      # Only while every expert is served, since those that have no replica are not counted.
      - record: pool:moegate_single_replica_experts:max
        expr: |
          max by (pool) (sum by (pool, instance) (moegate_router_single_replica_experts))
          and max by (pool) (moegate_router_missing_experts) == 0
      # The share of its time that a service computes.
      - record: instance:moegate_busy:ratio5m
        expr: sum by (pool, instance) (rate(moegate_expert_stage_seconds_sum{stage="compute"}[5m]))
      # Callers' own mistakes and cancellations do not count.
      - record: pool:moegate_errors:ratio5m
        expr: |
          sum by (pool) (rate(moegate_router_requests_total{status=~"UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|INTERNAL|UNKNOWN|DATA_LOSS"}[5m]))
          / (sum by (pool) (rate(moegate_router_requests_total[5m])) > 0)

  - name: moegate-alerts
    rules:
      - alert: MoegateExpertUnserved
        expr: max by (pool) (sum by (pool, instance) (moegate_router_missing_experts)) > 0
        for: 15s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} experts have no ready service, and calls that need them fail. `moegate status` names them."
      # Against the last day's best half hour, so that a pool with no replicas is not always in alarm.
      - alert: MoegateLastReplica
        expr: |
          pool:moegate_single_replica_experts:max
          > min_over_time(max_over_time(pool:moegate_single_replica_experts:max[30m])[1d:1m])
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Experts have lost their other replicas, and {{ $value }} now have only one."
      - alert: MoegateNoRouter
        expr: group by (pool) (moegate_expert_resident_bytes) unless on (pool) moegate_router_requests_in_flight
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The pool has expert services, but no router can be scraped.
      - alert: MoegateImbalance
        expr: layer:moegate_busiest_to_mean:ratio5m > 8 and layer:moegate_mean_choices:rate5m > 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "The busiest expert of layer {{ $labels.layer }} has {{ $value | humanize }} times the mean load. The balancer can copy it."
      - alert: MoegateDrops
        expr: layer:moegate_drops:ratio5m > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Capacity drops {{ $value | humanizePercentage }} of the choices in layer {{ $labels.layer }}."
      # With a thousand tokens for the mean expert, none at all is not chance.
      - alert: MoegateDeadExperts
        expr: |
          count by (pool, layer) (max_over_time(layer_expert:moegate_choices:rate5m[1h]) == 0)
          and avg_over_time(layer:moegate_mean_choices:rate5m[1h]) * 3600 > 1000
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "No token has chosen {{ $value }} experts of layer {{ $labels.layer }} for two hours."
      - alert: MoegateSaturated
        expr: instance:moegate_busy:ratio5m > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Service {{ $labels.instance }} computes {{ $value | humanizePercentage }} of the time. Add replicas of its shard."
      - alert: MoegateErrors
        expr: pool:moegate_errors:ratio5m > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail. The routers' logs give the causes."

# For `promtool test rules`. In each case pool "bad" has the fault, and pool "good" is just short of it.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: coverage
    interval: 1m
    input_series:
      - {series: 'moegate_router_missing_experts{pool="bad",instance="r",layer="0"}', values: 0x19 3x5}
      - {series: 'moegate_router_missing_experts{pool="good",instance="r",layer="0"}', values: 8 8 0x30}
      - {series: 'moegate_router_single_replica_experts{pool="bad",instance="r",layer="0"}', values: 0x5 4x30}
      # It starts with nothing served, and has a replica only for a moment.
      - {series: 'moegate_router_single_replica_experts{pool="good",instance="r",layer="0"}', values: 0 0 8 8 4 8x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: MoegateLastReplica}
      - eval_time: 15m
        alertname: MoegateLastReplica
        exp_alerts:
          - exp_labels: {pool: bad, severity: warning}
            exp_annotations: {summary: "Experts have lost their other replicas, and 4 now have only one."}
      - eval_time: 22m
        alertname: MoegateExpertUnserved
        exp_alerts:
          - exp_labels: {pool: bad, severity: critical}
            exp_annotations:
              summary: 3 experts have no ready service, and calls that need them fail. `moegate status` names them.

  - name: services and calls
    interval: 1m
    input_series:
      - {series: 'moegate_expert_resident_bytes{pool="bad",instance="e"}', values: 1x30}
      - {series: 'moegate_expert_resident_bytes{pool="good",instance="e"}', values: 1x30}
      - {series: 'moegate_router_requests_in_flight{pool="good",instance="r"}', values: 0x30}
      - {series: 'moegate_expert_stage_seconds_sum{pool="bad",instance="e",stage="compute"}', values: 0+57x30}
      - {series: 'moegate_expert_stage_seconds_sum{pool="good",instance="e",stage="compute"}', values: 0+50x30}
      - {series: 'moegate_expert_stage_seconds_sum{pool="good",instance="e",stage="queue"}', values: 0+500x30}
      - {series: 'moegate_router_requests_total{pool="bad",status="OK"}', values: 0+90x30}
      - {series: 'moegate_router_requests_total{pool="bad",status="UNAVAILABLE"}', values: 0+10x30}
      - {series: 'moegate_router_requests_total{pool="good",status="UNAVAILABLE"}', values: 0+1x30}
      - {series: 'moegate_router_requests_total{pool="good",status="INVALID_ARGUMENT"}', values: 0+200x30}
    alert_rule_test:
      - eval_time: 5m
        alertname: MoegateNoRouter
        exp_alerts:
          - exp_labels: {pool: bad, severity: critical}
            exp_annotations: {summary: "The pool has expert services, but no router can be scraped."}
      - eval_time: 25m
        alertname: MoegateSaturated
        exp_alerts:
          - exp_labels: {pool: bad, instance: e, severity: warning}
            exp_annotations: {summary: Service e computes 95% of the time. Add replicas of its shard.}
      - eval_time: 25m
        alertname: MoegateErrors
        exp_alerts:
          - exp_labels: {pool: bad, severity: critical}
            exp_annotations: {summary: "10% of calls fail. The routers' logs give the causes."}

  - name: routing
    interval: 1m
    input_series:
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="0"}', values: 0+6000x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="1"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="2"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="3"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="4"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="5"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="6"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="7"}', values: 0x90}
      - {series: 'moegate_router_expert_choices_total{pool="bad",layer="0",expert="8"}', values: 0x90}
      - {series: 'moegate_router_expert_drops_total{pool="bad",layer="0",expert="0"}', values: 0+1500x90}
      - {series: 'moegate_router_expert_choices_total{pool="good",layer="0",expert="0"}', values: 0+180x90}
      - {series: 'moegate_router_expert_choices_total{pool="good",layer="0",expert="1"}', values: 0+60x90}
      - {series: 'moegate_router_expert_probability_total{pool="good",layer="0",expert="0"}', values: 0+90x90}
      - {series: 'moegate_router_expert_probability_total{pool="good",layer="0",expert="1"}', values: 0+30x90}
      - {series: 'moegate_router_expert_drops_total{pool="good",layer="0",expert="0"}', values: 0+6x90}
      # Too few tokens to call an expert dead.
      - {series: 'moegate_router_expert_choices_total{pool="good",layer="1",expert="0"}', values: 0+1x90}
      - {series: 'moegate_router_expert_choices_total{pool="good",layer="1",expert="1"}', values: 0x90}
    promql_expr_test:
      - expr: layer:moegate_balance_loss:ratio5m
        eval_time: 20m
        exp_samples:
          # 2 * (3/4 * 3/4 + 1/4 * 1/4)
          - {labels: 'layer:moegate_balance_loss:ratio5m{pool="good",layer="0"}', value: 1.25}
    alert_rule_test:
      - eval_time: 80m
        alertname: MoegateImbalance
        exp_alerts:
          - exp_labels: {pool: bad, layer: "0", severity: info}
            exp_annotations: {summary: The busiest expert of layer 0 has 9 times the mean load. The balancer can copy it.}
      - eval_time: 80m
        alertname: MoegateDrops
        exp_alerts:
          - exp_labels: {pool: bad, layer: "0", severity: warning}
            exp_annotations: {summary: Capacity drops 25% of the choices in layer 0.}
      - eval_time: 80m
        alertname: MoegateDeadExperts
        exp_alerts:
          - exp_labels: {pool: bad, layer: "0", severity: info}
            exp_annotations: {summary: No token has chosen 8 experts of layer 0 for two hours.}

# For `promtool test rules`. The node "good" is quiet throughout, and must never fire an alert.
rule_files: [../release/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a node lapses, and keeps restarting its engine
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 1x20}
      - {series: 'ociwrap_status{node="good", status="auditing"}', values: 1x20}
      - {series: 'ociwrap_status{node="good", status="no-handler"}', values: 0 1 1 0x17}
      - {series: 'ociwrap_status{node="bad", status="no-handler"}', values: 1 1 0 1 1 1 0 1 1}
      - {series: 'ociwrap_status{node="bad", status="restarting"}', values: 0 0 1 0 0 0 1 0 0}
      - {series: 'ociwrap_repairs_total{node="good", part="engine"}', values: 0 1x19}
      - {series: 'ociwrap_repairs_total{node="bad", part="engine"}', values: 0+1x8}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="OciwrapLapsed", node="bad"}', value: 1}
          - {labels: '{alertname="OciwrapKeepsRepairing", node="bad"}', value: 1}
    alert_rule_test:
      - {alertname: OciwrapLapsed, eval_time: 4m}
      - alertname: OciwrapLapsed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {node: bad, severity: critical}
            exp_annotations:
              summary: The policy is not in force on bad
              description: The cause is in the node's OciwrapEnforcing condition.

  - name: a node is unproven, bypassed or switched off
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 0x10}
      - {series: 'ociwrap_status{node="good", status="off"}', values: 1x10}
      - {series: 'ociwrap_status{node="a", status="unproven"}', values: 1x10}
      - {series: 'ociwrap_status{node="b", status="bypassed"}', values: 1x10}
      - {series: 'ociwrap_status{node="c", status="switched-off"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="OciwrapLapsed", node="a"}', value: 1}
          - {labels: '{alertname="OciwrapLapsed", node="b"}', value: 1}
          - {labels: '{alertname="OciwrapLapsed", node="c"}', value: 1}

  - name: pods run that the policy would refuse
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 1x70}
      - {series: 'ociwrap_pods_against_policy{node="good", reason="refused"}', values: 1x30 0x39}
      - {series: 'ociwrap_pods_against_policy{node="good", reason="unjudged"}', values: 1x70}
      - {series: 'ociwrap_enforcing{node="auditing"}', values: 0x70}
      - {series: 'ociwrap_pods_against_policy{node="auditing", reason="refused"}', values: 2x70}
      - {series: 'ociwrap_enforcing{node="bad"}', values: 1x70}
      - {series: 'ociwrap_pods_against_policy{node="bad", reason="refused"}', values: 2x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 59m}
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="OciwrapRefusedPodsRun", node="bad"}', value: 1}

  - name: a rollout stops
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 1x400}
      - {series: 'ociwrap_policy_rejected{node="good"}', values: 0 1 0x398}
      - {series: 'ociwrap_policy_rejected{node="bad"}', values: 1x400}
      - {series: 'ociwrap_policy_info{job="ociwrap", node="good", hash="a"}', values: 1x400}
      - {series: 'ociwrap_policy_info{job="ociwrap", node="bad", hash="b"}', values: 1x400}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="OciwrapPolicyRejected", node="bad"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing", node=""})
        eval_time: 370m
        exp_samples:
          - {labels: '{alertname="OciwrapPoliciesDiffer"}', value: 1}

  - name: agents fall silent, miss containers and lose lines
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 1x20}
      - {series: 'up{job="kube-system/ociwrap", node="good"}', values: 1x20}
      - {series: 'up{job="kube-system/ociwrap", node="down"}', values: 0x20}
      - {series: 'up{job="other", node="good"}', values: 0x20}
      - {series: 'ociwrap_last_check_timestamp_seconds{node="good"}', values: 0+60x20}
      - {series: 'ociwrap_last_check_timestamp_seconds{node="stuck"}', values: 0x20}
      - {series: 'ociwrap_unjudged_containers{node="good"}', values: 0x20}
      - {series: 'ociwrap_unjudged_containers{node="bad"}', values: 2x20}
      - {series: 'ociwrap_audit_lines_lost_total{node="good"}', values: 5x20}
      - {series: 'ociwrap_audit_lines_lost_total{node="bad"}', values: 0x10 3x9}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OciwrapAgentSilent", node="down"}', value: 1}
          - {labels: '{alertname="OciwrapAgentSilent", node="stuck"}', value: 1}
          - {labels: '{alertname="OciwrapUnjudgedContainers", node="bad"}', value: 1}
          - {labels: '{alertname="OciwrapAuditLinesLost", node="bad"}', value: 1}

  - name: nothing is scraped
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 1 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OciwrapNoAgents"}', value: 1}

  - name: the webhook is unreachable, and its replicas unfit
    interval: 1m
    input_series:
      - {series: 'ociwrap_enforcing{node="good"}', values: 1x30}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="a.admission.ociwrap"}', values: 0+1x30}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="b.admission.ociwrap"}', values: 0 1x29}
      - {series: 'apiserver_admission_webhook_fail_open_count{name="another.example.com"}', values: 0+1x30}
      - {series: 'ociwrap_admission_ready{pod="good"}', values: 0 1x29}
      - {series: 'ociwrap_admission_ready{pod="unready"}', values: 0x30}
      - {series: 'up{job="kube-system/ociwrap.admission", pod="silent"}', values: 0x30}
      - {series: 'ociwrap_admission_certificate_expiry_timestamp_seconds{pod="good"}', values: 90000x30}
      - {series: 'ociwrap_admission_certificate_expiry_timestamp_seconds{pod="old"}', values: 9000x30}
    promql_expr_test:
      - expr: count by (alertname, name, pod) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OciwrapWebhookFailsOpen", name="a.admission.ociwrap"}', value: 1}
          - {labels: '{alertname="OciwrapWebhookUnfit", pod="unready"}', value: 1}
          - {labels: '{alertname="OciwrapWebhookUnfit", pod="silent"}', value: 1}
          - {labels: '{alertname="OciwrapWebhookUnfit", pod="old"}', value: 1}

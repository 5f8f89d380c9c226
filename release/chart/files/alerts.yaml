# Prometheus rules. They expect a label `node` on each target, and a job whose name has "ociwrap".
groups:
  - name: ociwrap
    rules:
      - alert: OciwrapLapsed
        # By node alone, since a node that keeps restarting its engine goes from status to status.
        expr: max without (status) (ociwrap_status{status!~"enforcing|auditing|off"}) == 1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The policy is not in force on {{ $labels.node }}
          description: The cause is in the node's OciwrapEnforcing condition.
      - alert: OciwrapAgentSilent
        expr: up{job=~".*ociwrap.*", job!~".*[.]admission"} == 0 or time() - ociwrap_last_check_timestamp_seconds > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.node }} is not looking at its node
          description: Nothing repairs the node, and its labels may no longer be true.
      - alert: OciwrapNoAgents
        expr: absent(ociwrap_enforcing)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: No agent of ociwrap's is being scraped
          description: Look at the DaemonSet and the PodMonitor.
      - alert: OciwrapPolicyRejected
        expr: ociwrap_policy_rejected == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The new policy is not activated on {{ $labels.node }}
          description: The agent's log has the cause. Mend the policy, or roll back.
      - alert: OciwrapPoliciesDiffer
        expr: count by (job) (count by (job, hash) (ociwrap_policy_info)) > 1
        for: 6h
        labels:
          severity: warning
        annotations:
          summary: The nodes have {{ $value }} different policies
          description: A rollout has not finished.
      - alert: OciwrapUnjudgedContainers
        expr: ociwrap_unjudged_containers > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Containers that were never judged run on {{ $labels.node }}
          description: The node's OciwrapEnforcing condition names their pods. Delete those.
      - alert: OciwrapRefusedPodsRun
        # In audit mode such pods are expected.
        expr: ociwrap_pods_against_policy{reason="refused"} > 0 and ignoring (reason) ociwrap_enforcing == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Pods that the policy would refuse run on {{ $labels.node }}
          description: They will not start again. The command ociwrap status names them; delete them, or give them rules.
      - alert: OciwrapKeepsRepairing
        expr: increase(ociwrap_repairs_total[1h]) > 3
        labels:
          severity: warning
        annotations:
          summary: Something keeps changing the {{ $labels.part }} on {{ $labels.node }}
          description: Find the program that does, such as a configuration manager.
      - alert: OciwrapAuditLinesLost
        expr: increase(ociwrap_audit_lines_lost_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: Audit lines were lost on {{ $labels.node }}
          description: Free space on the log's filesystem, or raise audit.max-size.
      - alert: OciwrapWebhookFailsOpen
        # The API server's own count, which also shows a webhook that it cannot reach.
        expr: sum by (name) (increase(apiserver_admission_webhook_fail_open_count{name=~".*[.]admission[.]ociwrap"}[10m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The API server gets no answer from {{ $labels.name }}
          description: Refused pods fail only on the node. Look at the webhook's pods, and at the way to their port 10250.
      - alert: OciwrapWebhookUnfit
        expr: >-
          ociwrap_admission_ready == 0 or up{job=~".*ociwrap.*[.]admission"} == 0
          or ociwrap_admission_certificate_expiry_timestamp_seconds - time() < 12 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The webhook's replica {{ $labels.pod }} is not ready, or cannot renew its certificate
          description: Its log has the cause.

rule_files: [../../../charts/pdcluster/alerts/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: pd_operator_agent_alive{namespace="ml", pdcluster="demo", node="lost"}
        values: 1 0 0 0 0 0 1
      - series: pd_operator_agent_alive{namespace="ml", pdcluster="demo", node="restarted"}
        values: 1 1 1 1 0 1 1
    alert_rule_test:
      - {alertname: PDClusterAgentMissing, eval_time: 2m, exp_alerts: []}
      - alertname: PDClusterAgentMissing
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: ml, pdcluster: demo, node: lost}
            exp_annotations:
              summary: A node with engines has no live agent.
              description: "ml/demo: its engines on node lost can hand over no KV."
              runbook: docs/runbook.md#pdclusteragentmissing
      - {alertname: PDClusterAgentMissing, eval_time: 6m, exp_alerts: []}

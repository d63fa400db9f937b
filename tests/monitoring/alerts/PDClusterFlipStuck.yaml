rule_files: [../../../charts/pdcluster/alerts/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: pd_operator_instance_state{namespace="ml", pdcluster="demo", pdinstance="slow", state="flipping"}
        values: 1x7 stale
      - series: pd_operator_instance_state{namespace="ml", pdcluster="demo", pdinstance="quick", state="flipping"}
        values: 1 stale
      - series: pd_operator_instance_state{namespace="ml", pdcluster="demo", pdinstance="quick", state="decode"}
        values: _ 1x9
    alert_rule_test:
      - {alertname: PDClusterFlipStuck, eval_time: 4m, exp_alerts: []}
      - alertname: PDClusterFlipStuck
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pdcluster: demo, pdinstance: slow}
            exp_annotations:
              summary: An instance has not finished its change of role.
              description: "ml/demo: slow is between roles."
              runbook: docs/runbook.md#pdclusterflipstuck
      - {alertname: PDClusterFlipStuck, eval_time: 9m, exp_alerts: []}

rule_files: [../../../charts/pdcluster/alerts/rules.yaml]
tests:
  - interval: 1m
    input_series:
      # Down from minute 2 to minute 6.
      - series: datadist_link_up{namespace="ml", pdcluster="demo", pdinstance="d", peer="p1"}
        values: 1 1 0 0 0 0 0 1 1
      # Made again at once.
      - series: datadist_link_up{namespace="ml", pdcluster="demo", pdinstance="d", peer="p2"}
        values: 1 1 1 1 1 0 1 1 1
      # A namesake in another namespace hides nothing.
      - series: datadist_link_up{namespace="other", pdcluster="demo", pdinstance="d", peer="p1"}
        values: 1x8
    alert_rule_test:
      - {alertname: PDClusterLinkDown, eval_time: 3m, exp_alerts: []}
      - alertname: PDClusterLinkDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pdcluster: demo, pdinstance: d, peer: p1}
            exp_annotations:
              summary: A link from a decode instance to a prefill instance is down.
              description: "ml/demo: d has no link to p1."
              runbook: docs/runbook.md#pdclusterlinkdown
      - {alertname: PDClusterLinkDown, eval_time: 7m, exp_alerts: []}

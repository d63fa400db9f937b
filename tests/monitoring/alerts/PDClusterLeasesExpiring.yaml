rule_files: [../../../charts/pdcluster/alerts/rules.yaml]
tests:
  - interval: 1m
    input_series:
      - series: datadist_lease_ends_total{namespace="ml", pdcluster="demo", pdinstance="p1", cause="expired"}
        values: 0+1x15 15x10
      # One burst, as when a router is killed.
      - series: datadist_lease_ends_total{namespace="ml", pdcluster="demo", pdinstance="p2", cause="expired"}
        values: 0 0 0 20x22
      - series: datadist_lease_ends_total{namespace="ml", pdcluster="demo", pdinstance="p2", cause="pulled"}
        values: 0+100x25
    alert_rule_test:
      - {alertname: PDClusterLeasesExpiring, eval_time: 8m, exp_alerts: []}
      - alertname: PDClusterLeasesExpiring
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pdcluster: demo, pdinstance: p1}
            exp_annotations:
              summary: Leases keep reaching their time limit.
              description: "ml/demo: p1 holds KV that nobody pulls or releases."
              runbook: docs/runbook.md#pdclusterleasesexpiring
      - {alertname: PDClusterLeasesExpiring, eval_time: 22m, exp_alerts: []}

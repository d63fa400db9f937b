rule_files: [../../../charts/pdcluster/alerts/rules.yaml]
tests:
  - name: a tenth of pulls time out
    interval: 1m
    input_series:
      - series: datadist_status_total{namespace="ml", pdcluster="demo", operation="pull", code="LLM_SUCCESS"}
        values: 0+89x20
      - series: datadist_status_total{namespace="ml", pdcluster="demo", operation="pull", code="LLM_TIMEOUT"}
        values: 0+10x20
      # Under the threshold.
      - series: datadist_status_total{namespace="ml", pdcluster="demo", operation="pull", code="LLM_NOT_YET_LINK"}
        values: 0+1x20
      # Releasing a lease that has just ended is no fault.
      - series: datadist_status_total{namespace="ml", pdcluster="demo", operation="release", code="LLM_KV_CACHE_NOT_EXIST"}
        values: 0+5x20
    alert_rule_test:
      - {alertname: PDClusterOperationsFailing, eval_time: 8m, exp_alerts: []}
      - alertname: PDClusterOperationsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: ml, pdcluster: demo, operation: pull, code: LLM_TIMEOUT}
            exp_annotations:
              summary: Over 5% of one kind of operation end in the same failure code.
              description: "ml/demo: 10% of pull operations end in LLM_TIMEOUT."
              runbook: docs/runbook.md#pdclusteroperationsfailing
  - name: every attach is refused, which belongs to no cluster
    interval: 1m
    input_series:
      - series: datadist_status_total{operation="attach", code="LLM_PARAM_INVALID"}
        values: 0+60x20
    alert_rule_test:
      - alertname: PDClusterOperationsFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, operation: attach, code: LLM_PARAM_INVALID}
            exp_annotations:
              summary: Over 5% of one kind of operation end in the same failure code.
              description: 100% of attach operations end in LLM_PARAM_INVALID.
              runbook: docs/runbook.md#pdclusteroperationsfailing
  - name: one burst, as when an engine dies
    interval: 1m
    input_series:
      - series: datadist_status_total{namespace="ml", pdcluster="demo", operation="pull", code="LLM_TIMEOUT"}
        values: 0 0 0 50x17
    alert_rule_test:
      - {alertname: PDClusterOperationsFailing, eval_time: 14m, exp_alerts: []}

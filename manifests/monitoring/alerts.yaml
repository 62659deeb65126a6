# Prometheus rules. A pool is known by its `namespace` and `job`, so its replicas raise one alert.
# docs/troubleshooting.md has a row for each.
groups:
- name: podpick
  rules:
  # A pod that is gone has no `up` series, so this remembers which pools there were.
  - alert: PodpickDown
    expr: |
      count by (namespace, job) (max_over_time(llm_d_epp_info[6h]))
        unless count by (namespace, job) (llm_d_epp_info)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No replica of {{ $labels.job }} can be scraped.

  - alert: PodpickNoEndpoints
    expr: max by (namespace, job) (llm_d_epp_ready_endpoints) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The pool of {{ $labels.job }} has no ready pod.

  # The divisor counts refused requests too, which `llm_d_epp_request_total` does not.
  - alert: PodpickRequestsFailing
    expr: |
      sum by (namespace, job) (rate(llm_d_epp_request_error_total{error_code=~"ModelServerError|ServiceUnavailable|Internal"}[5m]))
        / sum by (namespace, job) (rate(llm_d_epp_extproc_streams_total[5m])) > 0.05
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.job }} get a 5xx."

  - alert: PodpickShedding
    expr: |
      sum by (namespace, job) (rate(llm_d_epp_request_error_total{error_code="ResourceExhausted"}[5m]))
        / sum by (namespace, job) (rate(llm_d_epp_extproc_streams_total[5m])) > 0.05
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.job }} are refused with 429."

  - alert: PodpickSaturated
    expr: max by (namespace, job) (avg_over_time(llm_d_epp_flow_control_pool_saturation{stage="effective"}[5m])) > 0.95
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The pool of {{ $labels.job }} is full.

  # An average, so that a pod which is readmitted only to fail again still raises it.
  - alert: PodpickEndpointEjected
    expr: max by (namespace, job, endpoint) (avg_over_time(podpick_endpoint_ejected[5m])) > 0.5
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.endpoint }} is passed over as sick."

  - alert: PodpickFinding
    expr: max by (namespace, job, endpoint, rule) (podpick_finding) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.endpoint }} has the finding {{ $labels.rule }}."

  - alert: PodpickConfigRejected
    expr: min by (namespace, job) (podpick_config_current) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.job }} has rejected its config file, and runs on an earlier one."

  - alert: PodpickEndpointsFileRejected
    expr: sum by (namespace, job) (increase(podpick_discovery_errors_total[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.job }} has rejected a version of its endpoints file."

  # The series exists only where a store is configured.
  - alert: PodpickStoreDown
    expr: min by (namespace, job) (podpick_store_up) == 0
    for: 2m
    labels: {severity: warning}
    annotations:
      summary: A replica of {{ $labels.job }} cannot reach the store that replicas share.

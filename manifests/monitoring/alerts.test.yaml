# promtool test rules manifests/monitoring/alerts.test.yaml
# In each case the job `bad` has the fault, and `good` comes close.
rule_files: [alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'llm_d_epp_info{job="bad",instance="1"}', values: 1x5 stale}
  - {series: 'llm_d_epp_info{job="good",instance="1"}', values: 1x5 stale}
  - {series: 'llm_d_epp_info{job="good",instance="2"}', values: 1x30}
  alert_rule_test:
  - {alertname: PodpickDown, eval_time: 7m}
  - alertname: PodpickDown
    eval_time: 9m
    exp_alerts:
    - exp_labels: {job: bad, severity: critical}
      exp_annotations: {summary: No replica of bad can be scraped.}

- interval: 1m
  input_series:
  - {series: 'llm_d_epp_ready_endpoints{job="bad"}', values: 0x30}
  - {series: 'llm_d_epp_ready_endpoints{job="good",instance="starting"}', values: 0x30}
  - {series: 'llm_d_epp_ready_endpoints{job="good",instance="running"}', values: 1x30}
  alert_rule_test:
  - {alertname: PodpickNoEndpoints, eval_time: 4m}
  - alertname: PodpickNoEndpoints
    eval_time: 6m
    exp_alerts:
    - exp_labels: {job: bad, severity: critical}
      exp_annotations: {summary: The pool of bad has no ready pod.}

- interval: 1m
  input_series:
  - {series: 'llm_d_epp_extproc_streams_total{job="bad",code="OK"}', values: 0+100x30}
  - {series: 'llm_d_epp_request_error_total{job="bad",error_code="ModelServerError"}', values: 0+4x30}
  - {series: 'llm_d_epp_request_error_total{job="bad",error_code="ServiceUnavailable"}', values: 0+3x30}
  - {series: 'llm_d_epp_request_error_total{job="bad",error_code="Internal"}', values: 0+1x30}
  - {series: 'llm_d_epp_request_error_total{job="bad",error_code="ResourceExhausted"}', values: 0+20x30}
  - {series: 'llm_d_epp_extproc_streams_total{job="good",code="OK"}', values: 0+100x30}
  - {series: 'llm_d_epp_request_error_total{job="good",error_code="ModelServerError"}', values: 0+4x30}
  - {series: 'llm_d_epp_request_error_total{job="good",error_code="ResourceExhausted"}', values: 0+4x30}
  - {series: 'llm_d_epp_request_error_total{job="good",error_code="BadRequest"}', values: 0+50x30}
  alert_rule_test:
  - {alertname: PodpickRequestsFailing, eval_time: 4m}
  - alertname: PodpickRequestsFailing
    eval_time: 7m
    exp_alerts:
    - exp_labels: {job: bad, severity: critical}
      exp_annotations: {summary: 8% of requests to bad get a 5xx.}
  - {alertname: PodpickShedding, eval_time: 9m}
  - alertname: PodpickShedding
    eval_time: 12m
    exp_alerts:
    - exp_labels: {job: bad, severity: warning}
      exp_annotations: {summary: 20% of requests to bad are refused with 429.}

- interval: 1m
  input_series:
  - {series: 'llm_d_epp_flow_control_pool_saturation{job="bad",stage="effective"}', values: 1x8 0.9 1x20}
  - {series: 'llm_d_epp_flow_control_pool_saturation{job="good",stage="effective"}', values: 0.9x30}
  alert_rule_test:
  - {alertname: PodpickSaturated, eval_time: 14m}
  - alertname: PodpickSaturated
    eval_time: 16m
    exp_alerts:
    - exp_labels: {job: bad, severity: warning}
      exp_annotations: {summary: The pool of bad is full.}

- interval: 1m
  input_series:
  - {series: 'podpick_endpoint_ejected{job="bad",endpoint="a"}', values: 1 1 1 0 1 1 1 0 1 1}
  - {series: 'podpick_endpoint_ejected{job="good",endpoint="a"}', values: 0 0 0 1 1 0 0 0 0 0}
  alert_rule_test:
  - {alertname: PodpickEndpointEjected, eval_time: 4m}
  - alertname: PodpickEndpointEjected
    eval_time: 8m
    exp_alerts:
    - exp_labels: {job: bad, endpoint: a, severity: warning}
      exp_annotations: {summary: a is passed over as sick.}

- interval: 1m
  input_series:
  - {series: 'podpick_finding{job="bad",endpoint="a",rule="straggler"}', values: 1x30}
  - {series: 'podpick_finding{job="good",endpoint="a",rule="straggler"}', values: 1x8 stale}
  alert_rule_test:
  - {alertname: PodpickFinding, eval_time: 9m}
  - alertname: PodpickFinding
    eval_time: 11m
    exp_alerts:
    - exp_labels: {job: bad, endpoint: a, rule: straggler, severity: warning}
      exp_annotations: {summary: a has the finding straggler.}

- interval: 1m
  input_series:
  - {series: 'podpick_config_current{job="bad",instance="1"}', values: 0x30}
  - {series: 'podpick_config_current{job="bad",instance="2"}', values: 1x30}
  - {series: 'podpick_config_current{job="good"}', values: 0x3 1x30}
  alert_rule_test:
  - {alertname: PodpickConfigRejected, eval_time: 4m}
  - alertname: PodpickConfigRejected
    eval_time: 6m
    exp_alerts:
    - exp_labels: {job: bad, severity: warning}
      exp_annotations: {summary: "bad has rejected its config file, and runs on an earlier one."}

- interval: 1m
  input_series:
  - {series: 'podpick_discovery_errors_total{job="bad"}', values: 0x3 1x30}
  - {series: 'podpick_discovery_errors_total{job="good"}', values: 7x30}
  alert_rule_test:
  - alertname: PodpickEndpointsFileRejected
    eval_time: 5m
    exp_alerts:
    - exp_labels: {job: bad, severity: warning}
      exp_annotations: {summary: bad has rejected a version of its endpoints file.}
  - {alertname: PodpickEndpointsFileRejected, eval_time: 25m}

- interval: 1m
  input_series:
  - {series: 'podpick_store_up{job="bad",instance="1"}', values: 0x30}
  - {series: 'podpick_store_up{job="bad",instance="2"}', values: 1x30}
  - {series: 'podpick_store_up{job="good"}', values: 1 1 0 0 1x30}
  alert_rule_test:
  - {alertname: PodpickStoreDown, eval_time: 1m}
  - alertname: PodpickStoreDown
    eval_time: 3m
    exp_alerts:
    - exp_labels: {job: bad, severity: warning}
      exp_annotations: {summary: A replica of bad cannot reach the store that replicas share.}

# Uses only the pods with a fast GPU, and spreads each model over them as well as the total load.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
- type: file-discovery
  parameters:
    path: config/endpoints.yaml
- type: label-selector-filter
  parameters:
    matchExpressions:
    - {key: gpu, operator: In, values: [h100, a100]}
- type: inflight-requests-scorer
  name: all-requests
- type: inflight-requests-scorer
  name: same-model
  parameters:
    scope: model
schedulingProfiles:
- name: default
  plugins:
  - pluginRef: label-selector-filter
  - pluginRef: all-requests
    weight: 2
  - pluginRef: same-model
dataLayer:
  discovery:
    pluginRef: file-discovery

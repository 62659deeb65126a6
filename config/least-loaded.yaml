# Sends each request to the pod with the fewest in flight.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
- type: file-discovery
  parameters:
    path: config/endpoints.yaml
- type: inflight-requests-scorer
- type: max-score-picker
schedulingProfiles:
- name: default
  plugins:
  - pluginRef: inflight-requests-scorer
  - pluginRef: max-score-picker
dataLayer:
  discovery:
    pluginRef: file-discovery

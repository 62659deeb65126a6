# yaml-language-server: $schema=schema.json
# The default routing, with each pod's cache known from its events. See docs/cache-events.md.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
- type: token-producer
  parameters:
    modelName: Qwen/Qwen3-32B
    vllm: {url: "http://localhost:8000"}  # a vLLM server that renders requests
- type: precise-prefix-cache-producer
  parameters:
    speculativeIndexing: true
    kvEventsConfig:
      podDiscoveryConfig: {socketPort: 5557, replaySocketPort: 5558}
- type: endpoint-notification-source
dataLayer:
  sources:
  - pluginRef: endpoint-notification-source
    extractors: [{pluginRef: precise-prefix-cache-producer}]

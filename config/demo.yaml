# What `make run` uses: the default routing, over the pods of a file.
apiVersion: llm-d.ai/v1alpha1
kind: EndpointPickerConfig
plugins:
- type: file-discovery
  parameters:
    path: config/endpoints.yaml
dataLayer:
  discovery:
    pluginRef: file-discovery

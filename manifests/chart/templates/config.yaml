apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podpick.metadata" (list . "") | nindent 2 }}
data:
  podpick.yaml: |
    {{- include "podpick.config" . | nindent 4 }}
  {{- if eq .Values.mode "standalone" }}
  envoy.yaml: |
    {{- include "podpick.envoy" . | nindent 4 }}
  {{- end }}

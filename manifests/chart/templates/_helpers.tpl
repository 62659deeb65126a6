{{- define "podpick.name" -}}
{{ ternary .Release.Name (printf "%s-podpick" .Release.Name) (contains "podpick" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "podpick.poolName" -}}
{{ .Values.pool.name | default .Release.Name }}
{{- end }}

{{- define "podpick.selector" -}}
app.kubernetes.io/name: podpick
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and a suffix for the name. */}}
{{- define "podpick.metadata" -}}
{{- $root := index . 0 -}}
name: {{ include "podpick.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "podpick.selector" $root | nindent 2 }}
{{- end }}

{{- define "podpick.podLabels" -}}
{{- if not .Values.pool.matchLabels }}{{ fail "set pool.matchLabels to the labels of your model servers" }}{{ end }}
{{- toYaml .Values.pool.matchLabels }}
{{- end }}

{{- define "podpick.elects" -}}
{{ if and (eq .Values.mode "gateway") (gt (int .Values.replicas) 1) (not .Values.valkey.url) }}true{{ end }}
{{- end }}

{{- define "podpick.config" -}}
{{- $config := merge (dict "apiVersion" "llm-d.ai/v1alpha1" "kind" "EndpointPickerConfig") (deepCopy .Values.config) }}
{{- with .Values.valkey }}
{{- if .url }}
{{- $parameters := dict "url" .url }}
{{- range $name, $key := dict "passwordFile" .passwordKey "caCertPath" .caKey "clientCertPath" .clientCertKey "clientKeyPath" .clientKeyKey }}
{{- if $key }}
{{- $_ := required "set valkey.secret to the Secret that has those keys" $.Values.valkey.secret }}
{{- $_ = set $parameters $name (printf "/valkey/%s" $key) }}
{{- end }}
{{- end }}
{{- $_ := set $config "plugins" (append ($config.plugins | default list) (dict "type" "valkey-syncer" "parameters" $parameters)) }}
{{- $_ = set $config "dataLayer" (merge (dict "crossReplicaSyncerPluginRef" "valkey-syncer") ($config.dataLayer | default dict)) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- define "podpick.locked" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

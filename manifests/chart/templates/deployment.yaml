{{- $standalone := eq .Values.mode "standalone" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podpick.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    type: RollingUpdate
    {{- if include "podpick.elects" . }}
    {{- /* A standby is never ready, so an update that waited for one would never end. */}}
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 100%}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "podpick.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "podpick.selector" . | nindent 8 }}
      annotations:
        {{- /* podpick reloads the rest of its config while it runs. */}}
        {{- $fixed := list .Values.config.dataLayer }}
        {{- if $standalone }}{{ $fixed = append $fixed (include "podpick.envoy" .) }}{{ end }}
        {{- range (include "podpick.config" . | fromYaml).plugins }}
        {{- if has .type (list "file-discovery" "metrics-data-source" "core-metrics-extractor" "models-data-source" "pod-deletion-cost" "precise-prefix-cache-producer" "valkey-syncer") }}
        {{- $fixed = append $fixed . }}
        {{- end }}
        {{- end }}
        podpick.dev/config-hash: {{ toJson $fixed | sha256sum | trunc 16 | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "podpick.name" . }}
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds .Values.longestResponseSeconds 5 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- if $standalone }}
      {{- /* As a sidecar, Envoy is stopped only after podpick has seen the last response end. */}}
      initContainers:
      - name: envoy
        restartPolicy: Always
        image: {{ .Values.envoy.image | quote }}
        args: [--config-path, /config/envoy.yaml, --disable-hot-restart, --cpuset-threads, --log-level, warn]
        ports:
        - {name: http, containerPort: {{ int .Values.envoy.port }}}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 2
        resources:
          {{- toYaml .Values.envoy.resources | nindent 10 }}
        securityContext:
          {{- include "podpick.locked" . | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /config, readOnly: true}
      {{- end }}
      containers:
      - name: podpick
        image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args:
        - --config-file=/config/podpick.yaml
        - --pool-name={{ include "podpick.poolName" . }}
        {{- if $standalone }}
        {{- $terms := list }}
        {{- range $key, $value := include "podpick.podLabels" . | fromYaml }}{{ $terms = append $terms (printf "%s=%s" $key $value) }}{{ end }}
        - --endpoint-selector={{ join "," $terms }}
        - --endpoint-target-ports={{ join "," .Values.pool.targetPorts }}
        {{- end }}
        - --drain-timeout={{ int .Values.drainSeconds }}s
        - --metrics-endpoint-auth={{ .Values.metrics.auth }}
        - --zap-encoder=json
        {{- if include "podpick.elects" . }}
        - --ha-enable-leader-election
        {{- end }}
        {{- range $name, $value := .Values.flags }}
        - {{ printf "--%s=%s" $name (toJson $value | trimAll "\"") | quote }}
        {{- end }}
        env:
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        {{- with .Values.env }}{{ toYaml . | nindent 8 }}{{ end }}
        ports:
        - {name: grpc, containerPort: 9002}
        - {name: health, containerPort: 9003}
        - {name: metrics, containerPort: 9090}
        livenessProbe:
          grpc: {port: 9003, service: liveness}
          periodSeconds: 10
        readinessProbe:
          grpc: {port: 9003, service: readiness}
          periodSeconds: 1
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        securityContext:
          {{- include "podpick.locked" . | nindent 10 }}
        volumeMounts:
        - {name: config, mountPath: /config, readOnly: true}
        {{- if .Values.valkey.secret }}
        - {name: valkey, mountPath: /valkey, readOnly: true}
        {{- end }}
      volumes:
      - name: config
        configMap: {name: {{ include "podpick.name" . }}}
      {{- with .Values.valkey.secret }}
      - name: valkey
        secret: {secretName: {{ . | quote }}}
      {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- /* A budget would count standbys as disrupted, and so forbid ever evicting the leader. */}}
{{- if not (include "podpick.elects" .) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podpick.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podpick.selector" . | nindent 6 }}
{{- end }}

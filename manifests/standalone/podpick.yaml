# Generated from manifests/chart by `make generate`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: podpick
      app.kubernetes.io/instance: "podpick"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
data:
  podpick.yaml: |
    apiVersion: llm-d.ai/v1alpha1
    kind: EndpointPickerConfig
  envoy.yaml: |
    static_resources:
      listeners:
      - name: inference
        address: {socket_address: {address: 0.0.0.0, port_value: 8080}}
        filter_chains:
        - filters:
          - name: envoy.filters.network.http_connection_manager
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
              stat_prefix: inference
              always_set_request_id_in_response: true
              stream_idle_timeout: 3600s
              common_http_protocol_options: {max_connection_duration: 5s}
              route_config:
                virtual_hosts:
                - name: all
                  domains: ["*"]
                  request_body_buffer_limit: 67108864
                  routes:
                  - match:
                      prefix: /
                      dynamic_metadata:
                      - {filter: envoy.lb, path: [{key: x-gateway-destination-endpoint}], value: {present_match: true}}
                    route: {cluster: picked, timeout: 0s}
                  - match: {prefix: /}
                    route: {cluster: pods, timeout: 0s}
              http_filters:
              - name: envoy.filters.http.header_mutation
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                  mutations:
                    request_mutations:
                    - remove: x-gateway-destination-endpoint
                    - remove: x-prefiller-host-port
                    - remove: x-encoder-hosts-ports
                    - remove: x-data-parallel-host-port
                    - remove: x-kv-cache-source-host-port
              - name: envoy.filters.http.ext_proc
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
                  grpc_service: {envoy_grpc: {cluster_name: picker}}
                  failure_mode_allow: true
                  message_timeout: 10s
                  max_message_timeout: 3600s
                  processing_mode:
                    request_header_mode: SEND
                    request_body_mode: BUFFERED
                    request_trailer_mode: SEND
                    response_header_mode: SEND
                    response_body_mode: NONE
                    response_trailer_mode: SEND
                  allow_mode_override: true
                  allowed_override_modes:
                  - request_body_mode: BUFFERED
                    request_trailer_mode: SEND
                    response_header_mode: SEND
                    response_body_mode: STREAMED
                    response_trailer_mode: SEND
                  metadata_options:
                    receiving_namespaces: {untyped: [envoy.lb]}
              - name: envoy.filters.http.router
                typed_config:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
      clusters:
      - name: picked
        connect_timeout: 2s
        circuit_breakers: &limits
          thresholds:
          - {max_connections: 40000, max_pending_requests: 40000, max_requests: 40000}
        type: ORIGINAL_DST
        lb_policy: CLUSTER_PROVIDED
        original_dst_lb_config:
          metadata_key: {key: envoy.lb, path: [{key: x-gateway-destination-endpoint}]}
      - name: pods
        connect_timeout: 2s
        circuit_breakers: *limits
        type: STRICT_DNS
        load_assignment:
          cluster_name: pods
          endpoints:
          - lb_endpoints:
            - endpoint: {address: {socket_address: {address: podpick-pods, port_value: 8000}}}
      - name: picker
        connect_timeout: 2s
        circuit_breakers: *limits
        typed_extension_protocol_options:
          envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
            "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
            explicit_http_config:
              http2_protocol_options:
                # Each client that leaves costs a control frame. At the default limits, a burst of them
                # closes the connection, and every other request on it loses its picker.
                max_outbound_control_frames: 100000
                max_outbound_frames: 1000000
                connection_keepalive: {interval: 5s, timeout: 5s}
        load_assignment:
          cluster_name: picker
          endpoints:
          - lb_endpoints:
            - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9002}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: default-podpick-reviews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
- {kind: ServiceAccount, name: podpick, namespace: "default"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
rules:
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: podpick}
subjects:
- {kind: ServiceAccount, name: podpick, namespace: "default"}
---
apiVersion: v1
kind: Service
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
spec:
  selector:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
  type: ClusterIP
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: v1
kind: Service
metadata:
  name: podpick-pods
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
spec:
  clusterIP: None
  selector:
    app: vllm
---
apiVersion: v1
kind: Service
metadata:
  name: podpick-metrics
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
  ports:
  - {name: metrics, port: 9090}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: podpick
  namespace: "default"
  labels:
    app.kubernetes.io/name: podpick
    app.kubernetes.io/instance: "podpick"
spec:
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: podpick
      app.kubernetes.io/instance: "podpick"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: podpick
        app.kubernetes.io/instance: "podpick"
      annotations:
        podpick.dev/config-hash: "c9da192b985ce017"
    spec:
      serviceAccountName: podpick
      terminationGracePeriodSeconds: 615
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      initContainers:
      - name: envoy
        restartPolicy: Always
        image: "envoyproxy/envoy:distroless-v1.40.2"
        args: [--config-path, /config/envoy.yaml, --disable-hot-restart, --cpuset-threads, --log-level, warn]
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          tcpSocket: {port: http}
          periodSeconds: 2
        resources:
          limits:
            memory: 4Gi
          requests:
            cpu: "1"
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /config, readOnly: true}
      containers:
      - name: podpick
        image: "podpick:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - --config-file=/config/podpick.yaml
        - --pool-name=vllm
        - --endpoint-selector=app=vllm
        - --endpoint-target-ports=8000
        - --drain-timeout=10s
        - --metrics-endpoint-auth=true
        - --zap-encoder=json
        env:
        - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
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
          limits:
            memory: 2Gi
          requests:
            cpu: 500m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /config, readOnly: true}
      volumes:
      - name: config
        configMap: {name: podpick}

{{/*
Lean mode, for pods that come and go. Envoy connects to whatever is picked, so it follows the pool
as fast as podpick does. A request without a pick goes to any ready pod.
*/}}
{{- define "podpick.envoy" -}}
{{- range .Values.config.plugins }}
{{- if gt (int (.parameters).maxNumOfEndpoints) 1 }}
{{- fail (printf "remove maxNumOfEndpoints from %s: in standalone mode Envoy takes one endpoint, and answers a list with 503" (.name | default .type)) }}
{{- end }}
{{- end -}}
static_resources:
  listeners:
  - name: inference
    address: {socket_address: {address: 0.0.0.0, port_value: {{ int .Values.envoy.port }}}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: inference
          always_set_request_id_in_response: true
          stream_idle_timeout: 3600s
          {{- /* Moves kept-alive clients off a pod that is stopping, while podpick still picks. */}}
          common_http_protocol_options: {max_connection_duration: {{ max 1 (div .Values.drainSeconds 2) }}s}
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
                {{- range list "x-gateway-destination-endpoint" "x-prefiller-host-port" "x-encoder-hosts-ports" "x-data-parallel-host-port" "x-kv-cache-source-host-port" }}
                - remove: {{ . }}
                {{- end }}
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
        - endpoint: {address: {socket_address: {address: {{ include "podpick.name" . }}-pods, port_value: {{ int (first .Values.pool.targetPorts) }}}}}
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
{{- end }}

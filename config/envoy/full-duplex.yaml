# Envoy in front of podpick, in full duplex: the mode that gateways configure.
#
# Every request and response chunk passes through the picker, which costs far more CPU than
# lean.yaml, and losing the picker cuts running responses. In return Envoy needs no list of pods.
#
# To adapt it, change the listener's address and the picker's address.
static_resources:
  listeners:
  - name: inference
    address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: inference
          always_set_request_id_in_response: true  # for `podpick explain`
          stream_idle_timeout: 3600s  # a response that is not streamed is silent until it is done
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: /}
                route:
                  cluster: pods
                  timeout: 0s  # the default ends a generation after 15 s
          http_filters:
          - name: envoy.filters.http.ext_proc
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
              grpc_service: {envoy_grpc: {cluster_name: picker}}
              failure_mode_allow: false  # without a pick there is nowhere to send a request
              processing_mode:
                request_header_mode: SEND
                request_body_mode: FULL_DUPLEX_STREAMED
                request_trailer_mode: SEND
                response_header_mode: SEND
                response_body_mode: FULL_DUPLEX_STREAMED
                response_trailer_mode: SEND
              metadata_options:
                receiving_namespaces: {untyped: [envoy.lb]}
                forwarding_namespaces: {untyped: [envoy.lb, envoy.lb.subset_hint]}
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
  - name: pods
    connect_timeout: 2s  # outlasts one lost SYN
    circuit_breakers: &limits  # the defaults stop at 1,024 requests
      thresholds:
      - {max_connections: 40000, max_pending_requests: 40000, max_requests: 40000}
    type: ORIGINAL_DST
    lb_policy: CLUSTER_PROVIDED
    # Metadata, which a client cannot set. It must hold one address: leave maxNumOfEndpoints at 1.
    original_dst_lb_config:
      metadata_key: {key: envoy.lb, path: [{key: x-gateway-destination-endpoint}]}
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
            connection_keepalive: {interval: 5s, timeout: 5s}  # notices a frozen picker
    load_assignment:
      cluster_name: picker
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 9002}}}

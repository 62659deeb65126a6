# Envoy in front of podpick, in lean mode. This is the set-up to use.
#
# The picker sees each request whole, and the chunks of only a sample of responses. Its stream stays
# open until the response ends, so each request is counted to its end. If the picker is lost, running
# responses finish and new requests go round robin.
#
# To adapt it, change the listener's address, the picker's address and the list of pods.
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
                request_body_buffer_limit: 67108864  # keep equal to podpick's --max-body-size
                route:
                  cluster: pods
                  timeout: 0s  # the default ends a generation after 15 s
                  # If the pick refuses the connection, try its fallbacks, then other pods. For this
                  # Envoy holds on to the request's body.
                  retry_policy:
                    retry_on: connect-failure
                    num_retries: 2
                    host_selection_retry_max_attempts: 5
                    retry_host_predicate:
                    - name: envoy.retry_host_predicates.previous_hosts
                      typed_config:
                        "@type": type.googleapis.com/envoy.extensions.retry.host.previous_hosts.v3.PreviousHostsPredicate
          # A chunked upload can overflow Envoy's buffer before podpick sees it. Refuse it alike.
          local_reply_config:
            mappers:
            - filter:
                extension_filter:
                  name: envoy.access_loggers.extension_filters.cel
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.access_loggers.filters.cel.v3.ExpressionFilter
                    expression: response.code_details == 'request_payload_too_large'
              body:
                inline_string: '{"error":{"message":"the request body is over the limit","type":"invalid_request_error","param":null,"code":"request_too_large"}}'
              body_format_override:
                text_format_source: {inline_string: "%LOCAL_REPLY_BODY%"}
                content_type: application/json
          http_filters:
          # podpick removes these too, but they must not reach a pod while it is down.
          - name: envoy.filters.http.header_mutation
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
              mutations:
                request_mutations:
                - remove: x-gateway-destination-endpoint
                - remove: x-gateway-destination-endpoint-served
                - remove: x-gateway-destination-endpoint-subset
                - remove: x-prefiller-host-port
                - remove: x-encoder-hosts-ports
                - remove: x-data-parallel-host-port
                - remove: x-kv-cache-source-host-port
          - name: envoy.filters.http.ext_proc
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ext_proc.v3.ExternalProcessor
              grpc_service: {envoy_grpc: {cluster_name: picker}}
              failure_mode_allow: true  # with false, losing the picker cuts every running response
              message_timeout: 10s  # the default, 200 ms, is too short for a large body
              max_message_timeout: 3600s  # lets podpick hold a queued request for longer
              processing_mode:
                request_header_mode: SEND
                request_body_mode: BUFFERED  # full duplex would void failure_mode_allow
                request_trailer_mode: SEND
                response_header_mode: SEND  # tells the picker who served
                response_body_mode: NONE
                response_trailer_mode: SEND  # keeps the stream open until the response ends
              response_attributes: [upstream.address]  # who served, if not the pick
              # Lets podpick read a sample of responses for its token metrics, and ask for nothing else.
              allow_mode_override: true
              allowed_override_modes:
              - request_body_mode: BUFFERED
                request_trailer_mode: SEND
                response_header_mode: SEND
                response_body_mode: STREAMED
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
      - {max_connections: 40000, max_pending_requests: 40000, max_requests: 40000, max_retries: 40000}
    load_balancing_policy:
      policies:
      - typed_extension_config:
          name: envoy.load_balancing_policies.override_host
          typed_config:
            "@type": type.googleapis.com/envoy.extensions.load_balancing_policies.override_host.v3.OverrideHost
            override_host_sources:  # metadata, which a client cannot set
            - metadata: {key: envoy.lb, path: [{key: x-gateway-destination-endpoint}]}
            fallback_policy:
              policies:
              - typed_extension_config:
                  name: envoy.load_balancing_policies.round_robin
                  typed_config:
                    "@type": type.googleapis.com/envoy.extensions.load_balancing_policies.round_robin.v3.RoundRobin
    load_assignment:  # list every pod that podpick may pick: Envoy ignores a pick that is not here
      cluster_name: pods
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8001}}}
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8002}}}
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8003}}}
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8004}}}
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

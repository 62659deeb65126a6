# The pods of `make run`. podpick follows changes to this file.
endpoints:
- {name: fast-1, address: 127.0.0.1, port: 8001, labels: {gpu: h100}}
- {name: fast-2, address: 127.0.0.1, port: 8002, labels: {gpu: h100}}
- {name: medium, address: 127.0.0.1, port: 8003, labels: {gpu: a100}}
- {name: slow, address: 127.0.0.1, port: 8004, labels: {gpu: l4}}

# ARGS goes to the command, as in: make bench ARGS='--only short'
SIM = ENVOY="$$(hack/envoy.sh)" && export ENVOY && exec target/release/podpick-sim

.PHONY: build demo run bench test e2e fuzz lint generate

build:
	cargo build --release --locked

demo run: build
	@$(SIM) $@ $(ARGS)

bench: build
	@for tool in etcd kube-apiserver kubectl valkey-server; do PATH="$$(dirname "$$(hack/tool.sh $$tool)"):$$PATH"; done; \
	$(SIM) $@ $(ARGS)

test:
	cargo test --locked -- --skip e2e:: $(ARGS)

# The tests that need Prometheus, Kubernetes, Valkey or a browser.
e2e:
	cargo test --locked --test system -- e2e::$(ARGS)

fuzz:
	hack/fuzz.sh $(ARGS)

generate:
	cargo build --locked --bin podpick
	target/debug/podpick schema > config/schema.json
	target/debug/podpick schema --reference > docs/plugins.md
	for mode in gateway standalone; do hack/render.sh $$mode > manifests/$$mode/podpick.yaml; done

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets --all-features -- --deny warnings
	shellcheck hack/*.sh .ci/run
	bin="$$(hack/python.sh)" && "$$bin/ruff" check -q . && "$$bin/ruff" format -q --check .

export PATH := $(CURDIR)/.tools/bin:$(PATH)

VERSION ?= 0.1.0

.PHONY: build run test test-all lint bench package clean

# bin/holdfast: one static binary.
build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-X holdfast/internal/cli.version=$(VERSION)' -o bin/holdfast ./cmd/holdfast

# A three-node cluster on this machine. ARGS go to `holdfast dev`.
run:
	@scripts/setup run
	@$(MAKE) --no-print-directory build
	@if [ -n "$(findstring --pg-bin,$(ARGS))" ] || bin/holdfast doctor --machine; then exec bin/holdfast dev $(ARGS); fi; \
		echo "This machine cannot run PostgreSQL on a mount, so here is the storage-only drill instead."; \
		exec bin/holdfast drill --storage-only

# The tests that need only Go and Debian's packages.
test:
	@scripts/setup test
	@scripts/test

# Those, and the tests that need conda-forge's programs or network namespaces.
test-all:
	@scripts/setup all
	@scripts/test all

lint:
	@scripts/setup lint
	go vet -tags all ./...
	golangci-lint run

# Holdfast beside its peers. ARGS pick suites and rows: see docs/performance.md.
bench: build
	@scripts/setup bench
	go run ./bench $(ARGS)

# bin/holdfast.deb
package: build
	@scripts/setup deb
	@mkdir -p bin/completions
	for shell in bash zsh fish; do bin/holdfast completion $$shell > bin/completions/$$shell; done
	GOARCH=$$(go env GOARCH) VERSION=$(VERSION) .tools/bin/nfpm package --config deploy/nfpm.yaml --target bin/holdfast.deb

clean:
	rm -rf bin .tools

# None of these needs root. Set PACKAGES to work on part of the tree. .ci/run is the whole of what a change must pass.
LINTER := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/gorxe-tools
PACKAGES := ./...

.PHONY: build test lint bench

build:
	CGO_ENABLED=0 go build ./cmd/gorxe

test:
	go test $(PACKAGES)

lint:
	go mod tidy -diff
	go vet -tags agent,interop,browser,programs $(PACKAGES)
	GOBIN="$(TOOLS)" go install $(LINTER)
	"$(TOOLS)/golangci-lint" run --allow-parallel-runners $(PACKAGES)

bench: build
	./gorxe bench write
	./gorxe bench send --latency
	go test -p 1 -run '^$$' -bench . $(PACKAGES)

# Run `make help` for the targets.

VERSION  ?= $(shell sed -n 's/^var version = "\(.*\)"$$/\1/p' cmd/relay/version.go)
# Outside a git clone, both of these are empty.
COMMIT      := $(shell git describe --always --abbrev=7 --dirty=.dirty --exclude '*' 2>/dev/null)
COMMIT_TIME := $(shell TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=%cd 2>/dev/null)
# The time makes apt see the package of a later commit as an upgrade.
DEB_VERSION  = $(VERSION:v%=%)$(if $(COMMIT),+$(COMMIT_TIME).$(COMMIT))

ARCH     ?= $(shell go env GOARCH | sed 's/^arm$$/armv7/')
SEEDS    ?= 2000
DURATION ?= 10m
FUZZTIME ?= 2m
IMAGE    ?= relay
RUN      ?= .

PLATFORMS := linux-amd64 linux-arm64 linux-armv7 darwin-amd64 darwin-arm64 windows-amd64.exe
BINARIES  := $(PLATFORMS:%=dist/relay-%)
MODULES   := $(dir $(wildcard go.mod */go.mod))
BUILD      = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION:v%=%) -X main.commit=$(COMMIT)'
# @types/node is installed beside typescript.
NODE_TYPES = $(dir $(realpath $(shell command -v tsc)))../../@types

# The binaries are phony too: go knows best what is out of date.
.PHONY: help build test arm arm-arm64 arm-armv7 lint vuln sim soak fuzz bench dist deb image kube clean $(BINARIES)

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "  make %-6s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build bin/relay
	$(BUILD) -o bin/relay ./cmd/relay

test: ## Run the tests, with the race detector
	go test -race ./...

arm: arm-arm64 arm-armv7 ## Run the end-to-end tests that match RUN on the ARM binaries; needs qemu-user-static

arm-arm64: EMULATOR = qemu-aarch64-static
arm-armv7: EMULATOR = qemu-arm-static
arm-arm64 arm-armv7: arm-%: dist/relay-linux-%
	E2E_BINARY=$(abspath $<) E2E_EMULATOR=$(EMULATOR) go test ./e2e -short -count 1 -parallel 4 -timeout 30m -run '$(RUN)'

lint: ## Run golangci-lint on every module, and check the dashboard and the examples
	for module in $(MODULES); do (cd $$module && golangci-lint run --allow-serial-runners ./...) || exit; done
	tsc --checkJs --project internal/admin/dashboard
	tsc --project examples/node --typeRoots $(NODE_TYPES)
	flake8 --max-line-length 120 examples/python
	mypy --strict --cache-dir /dev/null examples/python

vuln: ## Look for known vulnerabilities, with govulncheck
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

sim: ## Simulate whole systems under faults, for SEEDS seeds
	go test ./internal/testkit/sim -run TestSimulation -seeds $(SEEDS) -timeout 0

soak: ## Run the real binaries under load and faults, for DURATION
	go test ./e2e -run TestSoak -soak $(DURATION) -timeout 0 -v

fuzz: ## Run every fuzz target, each for FUZZTIME
	@grep -r --include='*_test.go' -o '^func Fuzz[A-Za-z0-9_]*' . | sort | while IFS=': ' read -r file _ target; do \
		echo "$$target, in $$file"; \
		(cd "$${file%/*}" && go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -timeout 0) || exit; \
	done

bench: ## Measure relay beside NATS JetStream
	cd bench && go run .

dist: $(BINARIES) ## Build static binaries for every platform, in dist/
	cd dist && shasum -a 256 $(notdir $(BINARIES)) > SHA256SUMS

$(BINARIES): platform = $(subst -, ,$(basename $*))
$(BINARIES): dist/relay-%:
	GOOS=$(word 1,$(platform)) GOARCH=$(subst armv7,arm,$(word 2,$(platform))) GOARM=7 $(BUILD) -o $@ ./cmd/relay

deb: dist/relay-linux-$(ARCH) ## Build a Debian package in dist/, for ARCH: amd64, arm64 or armv7
	deploy/deb/build $< $(subst armv7,armhf,$(ARCH)) $(DEB_VERSION) dist

image: dist/relay-linux-$(ARCH) ## Build the container IMAGE with buildah, and run relay in it; needs root
	deploy/build-image $< $(IMAGE)

kube: ## Check the Kubernetes manifests against a real API server, on loopback
	deploy/kubernetes/check

clean: ## Remove what was built
	rm -rf bin dist

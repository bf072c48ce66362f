VERSION := $(shell sed -n 's/^const Release = "\(.*\)"/\1/p' internal/console/version.go)
TAG     := $(shell git describe --exact-match --tags --match 'v*' --dirty 2>/dev/null)
COMMIT  := $(shell git describe --always --dirty --abbrev=40 --exclude '*' 2>/dev/null)
STAMP   := -X kubelet-switch/internal/console.tag=$(TAG) -X kubelet-switch/internal/console.commit=$(COMMIT)
BUILD   := CGO_ENABLED=0 go build -trimpath -buildvcs=false -tags urfave_cli_no_docs -ldflags '-s -w $(STAMP)'
UNITS   := $(DESTDIR)/usr/lib/systemd/system
SCRIPTS := .ci/run e2e/lab/lab e2e/lab/prepare e2e/testdata/*.sh $(filter-out %.conf,$(wildcard packaging/hooks/*)) packaging/deb/p* packaging/scripts/* packaging/krew-manifest packaging/completions/kubelet-switch.bash
# Runs the real-node tests that match a pattern. RUN=pattern replaces the default pattern of any target that calls this, and PACKAGES=./e2e the packages.
e2e      = e2e/lab/prepare $(2) && go test -tags e2e -count=1 -timeout 0 -p 1 -v $(or $(PACKAGES),./e2e ./switcher/internal/ops/upgrade/controlplane) -run '$(or $(RUN),$(1))'

define manuals
install -Dm644 -t $(1)/usr/share/man/man8 packaging/kubelet-switch.8
install -Dm644 packaging/completions/kubelet-switch.bash $(1)/usr/share/bash-completion/completions/kubelet-switch
install -Dm644 packaging/completions/kubelet-switch.zsh $(1)/usr/share/zsh/site-functions/_kubelet-switch
install -Dm644 -t $(1)/usr/share/fish/vendor_completions.d packaging/completions/kubelet-switch.fish
endef

.PHONY: build completions test simulate lint demo install e2e e2e-full soak bench node vulncheck clean
.NOTPARALLEL:

build: completions
	$(BUILD) -o bin/kubelet-switch ./cmd/kubelet-switch

# They are committed, because the binary embeds them, and `go install` generates nothing.
completions: packaging/completions/kubelet-switch.bash
packaging/completions/kubelet-switch.bash: $(wildcard cmd/kubelet-switch/*.go cmd/kubelet-switch/testdata/completions/*) internal/fleetcli/command.go switcher/internal/finding/finding.go
	GOOS= GOARCH= go test ./cmd/kubelet-switch -count=1 -run TestCompletionsAreGenerated -update

test: completions
	go test ./...
	cd packaging/fleet && go test ./...

# SEEDS=N runs the first N histories of the simulation, and SEED=N prints one.
simulate:
	@go test -c -o bin/simulation ./switcher/internal/testing/simulation
	@bin/simulation -test.run '^TestSimulation$$' $(if $(SEED),-seed $(SEED),-seeds $(or $(SEEDS),1000))

lint:
	go vet -tags e2e ./...
	golangci-lint run
	cd packaging/fleet && go vet ./... && golangci-lint run
	shellcheck -x $(SCRIPTS)
	cd packaging/fleet && promtool check rules alerts.yaml && promtool test rules alerts_test.yaml

# VULNDB=file:///DIR names a local copy of the database.
vulncheck:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 $(if $(VULNDB),-db $(VULNDB)) ./cmd/...

demo: build
	go run ./demo bin/kubelet-switch

# Installs everything except /usr/bin/kubelet. `kubelet-switch install` or the package kubelet-switch-loader replaces that file.
install: build
	install -Dm755 bin/kubelet-switch $(DESTDIR)/usr/bin/kubelet-switch
	ln -sf kubelet-switch $(DESTDIR)/usr/bin/kubectl-kubelet_switch
	install -Dm644 -t $(UNITS) systemd/kubelet-switch-*
	install -d $(UNITS)/multi-user.target.wants $(UNITS)/timers.target.wants $(UNITS)/paths.target.wants $(UNITS)/kubelet.service.wants
	ln -sf ../kubelet-switch-boot.service $(UNITS)/multi-user.target.wants/
	ln -sf ../kubelet-switch-boot.timer $(UNITS)/timers.target.wants/
	ln -sf ../kubelet-switch-boot.path $(UNITS)/paths.target.wants/
	ln -sf ../kubelet-switch-start.service $(UNITS)/kubelet.service.wants/
	install -Dm644 packaging/hooks/apply.conf $(DESTDIR)/usr/lib/tmpfiles.d/kubelet-switch.conf
	install -Dm755 packaging/hooks/zypp $(DESTDIR)/usr/lib/zypp/plugins/commit/kubelet-switch
	install -Dm755 packaging/hooks/tukit $(DESTDIR)/usr/lib/tukit/plugins/kubelet-switch
	install -Dm755 packaging/hooks/health-checker $(DESTDIR)/usr/libexec/health-checker/kubelet-switch
	install -Dm644 -t $(DESTDIR)/usr/share/fillup-templates packaging/sysconfig.kubelet-switch
	$(call manuals,$(DESTDIR))

e2e: build
	$(call e2e,^TestCI)

e2e-full: build
	$(call e2e,^Test(CI|Full),full)

soak: build
	$(call e2e,^TestSoak)

bench: build
	$(call e2e,^TestBench)

node: build
	e2e/lab/prepare
	e2e/lab/lab up
	e2e/lab/lab put bin/kubelet-switch /usr/local/bin/
	@echo 'The node stays up after you leave this shell. To end it: e2e/lab/lab down'
	e2e/lab/lab ssh

clean:
	rm -rf bin dist

include packaging/release.mk
